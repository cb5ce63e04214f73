"""HDF5 input, with the conventions of netCDF-4, MATLAB and pandas."""
