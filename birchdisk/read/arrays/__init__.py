"""Tables that are stored as arrays: .npy files, and the base of the HDF5 reader."""
