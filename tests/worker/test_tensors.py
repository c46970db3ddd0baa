"""Whatever pickle keeps of a tensor, Shoal keeps."""

import copy
import io
import pickle

import pytest

import shoal
from programs import run_script
from shoal.worker.serialization import deserialize, serialize

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

SIDES = [8, 256]  # inside a message, and in the store


class Tagged(torch.Tensor):
    pass


def noted(tensor):
    tensor.note = "kept"
    return tensor


KINDS = {
    "plain": lambda m: m,
    "transposed": lambda m: m.T,
    "channels_last": lambda m: m.view(2, 4, 2, -1).to(memory_format=torch.channels_last),
    "one_channel": lambda m: m.view(2, 1, 4, -1).to(memory_format=torch.channels_last),
    "expanded": lambda m: m.expand(3, -1, -1),
    "offset": lambda m: m[2:, 1:],
    "early_row": lambda m: m[1],
    "stepped": lambda m: m[::2, ::2],
    "column": lambda m: m[:, 3],
    "expanded_column": lambda m: m[:, 3:4].expand(-1, 5),
    "diagonal": lambda m: m.diagonal(),
    "windows": lambda m: m.view(-1).unfold(0, 4, 2),
    "sparse_windows": lambda m: m[:, :4].unfold(1, 2, 1),
    "scalar": lambda m: m[0, 5],
    "empty": lambda m: m[:0],
    "no_storage": lambda m: torch.empty(0, 3),
    "conjugate": lambda m: torch.complex(m, m).conj(),
    "negative": lambda m: torch.complex(m, m).conj().imag,
    "requires_grad": lambda m: m.T.requires_grad_(),
    "parameter": lambda m: noted(torch.nn.Parameter(m.T)),
    "frozen_parameter": lambda m: torch.nn.Parameter(m, requires_grad=False),
    "subclass": lambda m: noted(m.T.as_subclass(Tagged)),
    "attribute": noted,
    "shared": lambda m: m.share_memory_(),
    "from_numpy": lambda m: torch.from_numpy(m.numpy()),
    "quantized": lambda m: torch.quantize_per_tensor(m, 0.1, 3, torch.quint8),
    "coo": lambda m: m.to_sparse(),
    "csr": lambda m: m.to_sparse_csr(),
    "bsc": lambda m: m.to_sparse_bsc((2, 2)),
    "meta": lambda m: m.T.to("meta"),
}

OPERATIONS = {
    "grow": lambda t: t.resize_(t.numel() * 3)[: t.numel() // 3],
    "shrink": lambda t: t.resize_(2),
    "detach": lambda t: t.detach_(),
    "add": lambda t: t.add_(1),
    "transpose": lambda t: t.t_(),
    "out": lambda t: torch.cat([t.clone()] * 2, out=t.resize_(0)),
    "share": lambda t: t.share_memory_().add_(1),
    "free": lambda t: torch.tensor(t.untyped_storage().resize_(0).nbytes()),
    "backward": lambda t: (t.requires_grad_().sum().backward(), t.grad)[1],
    "numpy": lambda t: torch.from_numpy(t.numpy().__iadd__(1)),
    "deepcopy": copy.deepcopy,
    "save": lambda t: (torch.save(t, f := io.BytesIO()), torch.load(io.BytesIO(f.getvalue())))[1],
}


def matrix(side):
    return torch.arange(float(side * side)).view(side, side).clone()


def by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def by_shoal(value):
    return shoal.get(shoal.put(value))


def traits(tensor):
    found = [type(tensor), tensor.dtype, tensor.shape, tensor.layout, tensor.device, vars(tensor)]
    found += [tensor.requires_grad, tensor.is_conj(), tensor.is_neg(), tensor._is_view()]
    if tensor.layout != torch.strided:
        return [*found, tensor.to_dense().tolist()]
    found += [tensor.stride(), tensor.storage_offset(), tensor.untyped_storage().resizable()]
    if tensor.is_meta:
        return found
    plain = tensor.dequantize() if tensor.is_quantized else tensor.resolve_conj().resolve_neg()
    return [*found, tensor.is_shared(), plain.tolist()]


def is_mapped_from_the_store(tensor):
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if "shoal-arena" in line]
    return any(int(start, 16) <= tensor.data_ptr() < int(end, 16) for start, end in spans)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_arrives_as_from_pickle(local, kind, side):
    tensor = KINDS[kind](matrix(side))
    assert traits(by_shoal(tensor)) == traits(by_pickle(tensor))


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_tensor_can_do_what_one_from_pickle_can(local, operation, side):
    ref, operate = shoal.put(matrix(side)), OPERATIONS[operation]
    assert traits(operate(shoal.get(ref))) == traits(operate(by_pickle(matrix(side))))
    assert torch.equal(shoal.get(ref), matrix(side))


def test_every_dtype_keeps_its_bits(local):
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    for dtype in dtypes - {torch.qint8, torch.qint32, torch.quint8, torch.quint4x2, torch.quint2x4}:
        for size in (64, 2**18):
            bits = torch.randint(2, (size,), dtype=torch.uint8)
            got = by_shoal(bits.view(dtype))
            assert got.dtype == dtype and torch.equal(got.view(torch.uint8), bits)
        column = bits.view(dtype).view(4, -1)[:, :1]
        assert torch.equal(by_shoal(column).view(torch.uint8), column.view(torch.uint8))


@pytest.mark.parametrize("side", SIDES)
def test_tensors_are_one_where_pickle_makes_them_one(local, side):
    whole = matrix(side)
    first, again, view = by_shoal((whole, whole, whole[1:]))
    first.zero_()
    assert again is first and torch.equal(view, whole[1:])


@pytest.mark.parametrize("kind", ["plain", "transposed", "parameter", "subclass", "requires_grad"])
def test_a_large_tensor_is_not_copied(local, kind):
    assert is_mapped_from_the_store(by_shoal(KINDS[kind](matrix(256))))


def test_a_view_costs_what_it_shows():
    whole = matrix(1000)
    for view in whole[500], whole[:, 500], whole[0].expand(10_000, -1), whole[-2:, -2:]:
        serialized = serialize(view)
        got = deserialize(serialized.to_bytes())
        assert serialized.size_bytes < 10_000
        assert got.stride() == view.stride() and torch.equal(got, view)


def test_sending_a_tensor_leaves_it_as_it_was(local):
    shoal.put(tensor := torch.ones(3))
    assert tensor.resize_(100).shape == (100,)


def test_a_tensor_stays_on_the_cpu_whatever_the_reader_s_default_device(local):
    refs = [shoal.put(each) for each in (matrix(8), matrix(256), matrix(256)[:, 0])]
    with torch.device("meta"):
        assert all(each.is_cpu for each in shoal.get(refs))


def test_a_tensor_is_copied_if_its_view_could_not_grow(local, monkeypatch):
    monkeypatch.setattr("shoal.worker.tensor_memory._find_fields", lambda: None)
    got = by_shoal(matrix(256))
    assert not is_mapped_from_the_store(got)
    assert torch.equal(got.resize_(512, 256)[:256], matrix(256))


def test_training_goes_on_in_a_task_as_it_would_here(local):
    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.ones(2, 256)).square().mean().backward()
        optimizer.step()
        return model, optimizer

    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 256))
    model[1].weight = model[0].weight
    start = step(model, torch.optim.Adam(model.parameters()))
    there, _ = step(*shoal.get(shoal.remote(step).remote(*start)))
    here, _ = step(*step(*by_pickle(start)))
    assert there[1].weight is there[0].weight
    torch.testing.assert_close(there.state_dict(), here.state_dict())


def test_a_tensor_among_a_stored_actor_s_arguments_opens():
    from shoal.worker.tensors import _load_tensor  # as journal format 1 calls it

    got = _load_tensor(memoryview(bytes(range(6))), torch.uint8, (2, 3))
    assert got.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_a_process_without_a_store_loads_a_tensor_without_the_store_s_code(tmp_path):
    source = """
        import sys, torch
        from shoal.worker.serialization import deserialize, serialize

        got = deserialize(serialize(torch.ones(2**18)).to_bytes())
        print(got.resize_(2**19)[0].item(), [each for each in sys.modules if "shoal.store" in each])
    """
    assert run_script(tmp_path, source)[0] == "1.0 []\n"
