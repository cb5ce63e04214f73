"""Sparse matrices, read as sparse: SciPy's, in memory or as .npz, and any column as sparse rows.

Those in HDF5 files are in `hdf5/sparse.py`.
"""
