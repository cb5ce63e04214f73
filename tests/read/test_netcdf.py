"""netCDF's conventions, on files that its own library wrote."""

import netCDF4
import numpy as np
import pytest

NAN = np.nan
F4, I1, I2 = np.float32, np.int8, np.int16


@pytest.fixture
def write(tmp_path):
    def write_variables(**variables):
        """Each is its stored values and its attributes."""
        with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
            for name, (values, attributes) in variables.items():
                axes = ("row", "side")[: values.ndim]
                for axis, length in zip(axes, values.shape, strict=True):
                    if axis not in file.dimensions:
                        file.createDimension(axis, length)
                variable = file.createVariable(name, values.dtype, axes)
                variable[:] = values
                variable.setncatts(attributes)
        return tmp_path / "a.nc"

    return write_variables


@pytest.mark.parametrize(
    ("values", "attributes"),
    [
        (I2([-1, 0, 9, 10]), {"valid_range": I2([0, 9]), "valid_max": I2(5)}),
        (I2([-1, 0, 9, 10]), {"valid_min": I2(0)}),
        (F4([-1, 0, 0.1, 10]), {"valid_max": F4(0.1)}),
        (I2([-1, 0, 9, 10]), {"valid_range": [0, 9], "scale_factor": -0.5, "add_offset": 3.0}),
        (I2([-1, 0, 10000, 10001]), {"valid_range": [0.0, 1e4], "scale_factor": 1e-4}),
        (I2([0, 1, -6, -5]), {"valid_range": I2([1, -6]), "_Unsigned": "true"}),
    ],
)
def test_a_valid_range_masks_what_netcdf4_masks(write, read_rows, values, attributes):
    path = write(v=(values, attributes))
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(NAN)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(read_rows(path).ravel(), expected)


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        (I2([-1, 0, 7, 8]), {"valid_range": F4([0, 0.7]), "scale_factor": 0.1}, [NAN, 0, 0.7, NAN]),
        (
            I2([-3, -2, 0, 2]),
            {"valid_max": 11.0, "scale_factor": -0.5, "add_offset": 10.0},
            [NAN, 11, 10, 9],
        ),
        (I2([0, 2, 4, 6]), {"unpacked_valid_range": [1, 2], "scale_factor": 0.5}, [NAN, 1, 2, NAN]),
        (F4([-1, 0, 0.1, 1]), {"ValidRange": [0, 0.1]}, [NAN, 0, 0.1, NAN]),
        (I2([-1, 0, 5, 6]), {"valid_range": "0, 5"}, [NAN, 0, 5, NAN]),
        (I2([-1, 0, 5, 6]), {"VALIDMIN": 0, "VALIDMAX": 5}, [NAN, 0, 5, NAN]),
        (I1([0, 100, -56, -1]), {"valid_range": I2([0, 200])}, [0, 100, 200, NAN]),
        (I2([-1, 0, 5, 6]), {"valid_range": I2([0, -1]), "actual_range": [0, 1]}, [-1, 0, 5, 6]),
        (I2([-1, 0, 5, 6]), {"valid_range": "N/A", "valid_min": NAN}, [-1, 0, 5, 6]),
    ],
)
def test_other_spellings_of_a_valid_range(write, read_rows, values, attributes, expected):
    np.testing.assert_allclose(read_rows(write(v=(values, attributes))).ravel(), expected, 1e-6)


@pytest.mark.parametrize(
    ("units", "values"),
    [
        ("hours since 2020-01-01", I2([0, 36])),
        ("Days since 1990-1-1 6:30:15.5", np.array([-0.25, 1.5])),
        ("seconds since 1992-10-08T15:15:42 -06:00", np.array([0, 2**33])),
        ("hours since 1-1-1 00:00:0.0", np.array([17067072.0, 17067078.0])),
        ("milliseconds since 1970-01-01 00:00:00 UTC", np.array([0, 1_700_000_000_123])),
    ],
)
def test_a_time_is_no_feature_and_is_kept_as_a_time(write, open_source, kept_table, units, values):
    path = write(t=(values, {"units": units}), x=(F4([1, 2]), {"units": "days since last rain"}))
    source = open_source(path)
    assert (source.features, source.left_out) == (("x",), {"t": "time"})
    kept = kept_table(path, keep=("t",))["t"].to_pylist()
    assert [str(time) for time in kept] == [str(t) for t in netCDF4.num2date(values, units)]
    assert open_source(path, columns=("t",)).features == ("t",)


def test_times_of_no_real_calendar_stay_numbers_and_missing_ones_are_null(write, kept_table):
    path = write(
        x=(F4([1, 2]), {}),
        a=(I2([0, 359]), {"units": "days since 2000-01-01", "calendar": "360_day"}),
        b=(np.array([-(2**63), -(2**63)]), {"units": "nanoseconds since 2000-01-01"}),
        c=(F4([NAN, -1]), {"units": "days since 2000-01-01", "missing_value": F4(-1)}),
    )
    kept = kept_table(path, keep=("a", "b", "c")).to_pydict()
    assert kept == {"a": [0, 359], "b": [None, None], "c": [None, None]}


def test_a_time_axis_is_kept_and_its_bounds_are_no_vector(write, open_source, kept_table):
    path = write(
        row=(I2([0, 1]), {"units": "days since 2000-01-01", "bounds": "row_bnds"}),
        row_bnds=(I2([[0, 1], [1, 2]]), {}),
        x=(F4([1, 2]), {}),
    )
    source = open_source(path)
    assert source.features == ("x",)
    assert str(kept_table(path)["row"][1]).startswith("2000-01-02 00:00")


@pytest.mark.parametrize("fill", [None, -9])
def test_rows_that_netcdf_never_wrote_are_missing(tmp_path, read_rows, fill):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("row", 4)
        file.createVariable("v", "f4", ("row",), chunksizes=(2,), fill_value=fill)[:1] = 1
    np.testing.assert_array_equal(read_rows(tmp_path / "a.nc").ravel(), [1, NAN, NAN, NAN])


def test_the_default_fill_value_of_bytes_is_data(write, read_rows):
    assert read_rows(write(v=(I1([-127, 1]), {}))).tolist() == [[-127], [1]]
