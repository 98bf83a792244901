"""Docstrings, signatures, the notebook display, images, and what an import loads."""

import inspect
from xml.etree import ElementTree

import numpy as np
import pytest
from support import DTYPES, assert_matches, run_python

import tensorn as tn

pytestmark = pytest.mark.once


def public_objects():
    for module in (tn, tn.linalg, tn.fft):
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and value.__module__.startswith("tensorn"):
                yield f"{module.__name__}.{name}", value
                for member in vars(value) if inspect.isclass(value) else ():
                    found = getattr(value, member)
                    if member[0] != "_" and (callable(found) or inspect.isgetsetdescriptor(found)):
                        yield f"{name}.{member}", found


PUBLIC = dict(public_objects())
CALLABLE = {
    name: value
    for name, value in PUBLIC.items()
    if callable(value)
    and not (inspect.isclass(value) and issubclass(value, Exception | np.generic))
}
SELVES = {tn.Tensor: tn.zeros(1), tn.MemoryPool: tn.MemoryPool()}


def test_everything_public_has_a_docstring():
    assert len(PUBLIC) > 250
    assert [name for name, value in PUBLIC.items() if not (value.__doc__ or "").strip()] == []


@pytest.mark.parametrize("name", CALLABLE)
def test_a_signature_is_true(name):
    """It names real parameters, and a call that it forbids is refused."""
    function = CALLABLE[name]
    parameters = inspect.signature(function).parameters.values()
    assert not {"args", "kwargs"} & {each.name for each in parameters}
    if any(each.default is each.empty and "VAR" not in each.kind.name for each in parameters):
        with pytest.raises(TypeError):
            function()
    if not any(each.kind is each.VAR_POSITIONAL for each in parameters):
        first = SELVES.get(getattr(function, "__objclass__", None))
        with pytest.raises(TypeError, match="argument"):
            function(first, *[None] * sum("POSITIONAL" in each.kind.name for each in parameters))


def test_optional_parts_load_on_first_use():
    loaded = run_python("import sys, tensorn; print(*sys.modules)").split()
    heavy = "dask opt_einsum scipy_openblas32 numpy.fft numpy.random tensorn.linalg tensorn.fft"
    heavy += " tensorn._interop.protocols tensorn._interop.display tensorn._transforms.reach"
    assert not {*heavy.split()} & {*loaded}


def display(t):
    return ElementTree.fromstring(t._repr_html_().replace("&middot;", "|"))


def test_the_display_gives_the_facts_and_a_heat_map():
    page = display(tn.asarray([[-2, 0, np.nan], [2, 1, np.inf]], "float32"))
    assert "Tensor | shape (2, 3) | float32 | cpu" in "".join(page.itertext())
    colours = [bytes.fromhex(cell.get("fill")[1:]) for cell in page.iter("rect")]
    low, zero, nan, high, half, infinite = colours
    assert low[2] > low[0] and high[0] > high[2] and high[2] < half[2] < zero[2]
    assert infinite == high and colours.count(nan) == 1


def test_a_name_is_shown_as_text():
    name = "<b>a & 'b'</b>"
    assert display(tn.Tensor([1], name=name)).find(".//b").text == f"Tensor {name}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_tensor_has_a_small_display(dtype):
    for shape in ((), (0, 3), (1,), (10**9,), (3, 10**5, 10**5)):
        t = tn.broadcast_to(tn.ones((), dtype), shape)
        assert len(t._repr_html_()) < 100_000
        assert (display(t).find("svg") is not None) == bool(t.ndim and t.size)


def test_an_image_is_displayed_by_its_height_and_width():
    for layout in ("HWC", "CWH"):
        t = tn.from_image(np.zeros((4, 5, 3))).to_layout(layout)
        assert display(t).find("svg").get("viewBox") == "0 0 5 4"


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_images(rng, channels):
    image = rng.integers(0, 60_000, (4, 5, channels), "uint16")
    image.flags.writeable = False
    t = tn.from_image(image, bgr=True)
    assert_matches(t, image[..., [2, 1, 0, 3][:channels]] if channels > 2 else image)
    assert t.layout == "HWC" and t.writable
    back = tn.to_image(t.to_layout("CHW"), bgr=True)
    assert type(back) is np.ndarray and back.flags.c_contiguous and back.flags.writeable
    assert not np.shares_memory(tn.to_image(t), t.numpy())
    np.testing.assert_array_equal(back, image, strict=True)


def test_grey_images_and_what_is_no_image():
    assert tn.from_image(np.zeros((2, 3)), bgr=True).layout == "HW"
    with pytest.raises(ValueError, match=r"to_image: .* got shape \(3, 8, 8\)"):
        tn.to_image(tn.zeros((3, 8, 8)))
    with pytest.raises(TypeError, match="OpenCV"):
        tn.from_image(None)
