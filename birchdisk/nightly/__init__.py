"""The nightly job's ledger, by which every row counts once and has one current label.

`recognition` tells which files are new, `copies` which of them only repeat rows, and `returns`
which hold rows of gone files. They go by the hashes of `identities`, as `overlap` joins them.
`fates` judges each gone file, and `changes` puts all this together. `schedule` says what must be
read, and `summaries` adds it up. `plan` does all that before anything changes, and `refit` does as
much for a fit from scratch. `labels` reads OUT/labels/, and `staging` writes it.
"""
