"""NumPy's names beyond those that `import tensorn` loads, and the module that has each.

They load on first use. `make generate` writes exports.pyi from these tables, for type checkers.
"""

from importlib import import_module

_OURS = {
    "aliases": """absolute amax amin arccos arccosh arcsin arcsinh arctan arctan2 arctanh around
        bitwise_not bool_ byte cdouble conjugate csingle diagonal double fix flatnonzero int_ intc
        intp invert left_shift long longlong mod right_shift short single true_divide ubyte uint
        uintc uintp ulong ulonglong ushort""",
    "arrays": """array_equiv asanyarray asarray_chkfinite ascontiguousarray asfortranarray copy
        flatiter iscomplexobj isfortran isrealobj isscalar may_share_memory ndarray ndenumerate ndim
        nditer ravel require shape shares_memory size""",
    "calculus": "ediff1d gradient interp polyval trapezoid unwrap vander",
    "grids": """c_ diag_indices diag_indices_from diagflat fromfunction geomspace identity indices
        ix_ logspace mask_indices mgrid ogrid r_ tri tril_indices tril_indices_from triu_indices
        triu_indices_from""",
    "histograms": "bincount digitize histogram histogram2d histogram_bin_edges histogramdd",
    "hosted": """array2string array_repr array_str bartlett blackman common_type einsum_path
        fromfile fromiter fromstring genfromtxt hamming hanning i0 kaiser loadtxt min_scalar_type
        packbits poly polyadd polyder polydiv polyfit polyint polymul polysub roots savetxt savez
        savez_compressed spacing unpackbits""",
    "indexing": """argwhere choose compress copyto extract fill_diagonal place put put_along_axis
        putmask ravel_multi_index select trim_zeros unravel_index""",
    "joining": """append array_split atleast_1d atleast_2d atleast_3d block column_stack delete
        dsplit dstack fliplr flipud hsplit hstack insert resize rollaxis rot90 vsplit vstack""",
    "kinds": """complexfloating dtype floating generic inexact integer issubdtype number
        promote_types signedinteger unsignedinteger""",
    "mapping": "apply_along_axis apply_over_axes piecewise vectorize",
    "mathematics": """angle bitwise_count cbrt deg2rad degrees divmod exp2 fabs float_power fmax
        fmin fmod frexp gcd heaviside iscomplex isneginf isposinf isreal lcm ldexp logaddexp2 modf
        nan_to_num rad2deg radians real_if_close rint sinc""",
    "products": "cross inner kron matvec vdot vecmat",
    "quantiles": "median nanmedian nanpercentile nanquantile percentile quantile",
    "reductions": """average corrcoef cov minmax nanargmax nanargmin nancumprod nancumsum nanmax
        nanmean nanmin nanprod nanstd nansum nanvar ptp""",
    "sets": """argpartition intersect1d lexsort partition setdiff1d setxor1d sort_complex top_k
        union1d unique""",
    "sliding": "convolve correlate",
}
# These compute on no array, or are libraries on top of NumPy's, so they are NumPy's own objects.
_NUMPYS = """False_ True_ base_repr binary_repr broadcast dtypes emath errstate euler_gamma
    exceptions format_float_positional format_float_scientific get_printoptions geterr index_exp
    iterable little_endian memmap ndindex poly1d polynomial printoptions s_ set_printoptions seterr
    typecodes typing"""

HOMES = {
    **dict.fromkeys(_NUMPYS.split(), "numpy"),
    **{name: f"tensorn._numpy.{home}" for home, names in _OURS.items() for name in names.split()},
}


def load(name: str) -> object:
    return getattr(import_module(HOMES[name]), name)
