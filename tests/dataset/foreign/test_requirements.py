import pytest

from gemmpick.core.errors import InputError
from gemmpick.core.legality import UNBOUNDED
from gemmpick.dataset import load, save

HEAD = "m,n,k,instance,time_us,requires\n"
PLAIN = "m,n,k,instance,time_us\n1,2,128,a,5\n1,2,128,b,6\n"
BOUNDS = (("k%128", 0, 0), ("m", -UNBOUNDED, 16))


def bounds(dataset):
    return {name: each.legality.bounds for name, each in dataset.instances.items()}


@pytest.mark.parametrize(
    "text", ["k % 128 == 0 and m <= 16", "M<17 && K%128=0", '"k%128==0, m ≤ 16"']
)
def test_one_row_states_an_instances_bounds(read, remarks, text):
    data = read(f"{HEAD}1,2,128,a,5,\n2,2,128,a,5,{text}\n1,2,128,b,6,\n")
    assert bounds(data) == {"a": BOUNDS, "b": ()}
    assert "not read" not in "".join(remarks)


def test_a_keys_sizes_keep_their_letter_case(read):
    data = read("key_Rows,instance,time_us,requires\n8,a,5,rows > 4\n")
    assert bounds(data) == {"a": (("Rows", 5, UNBOUNDED),)}


def test_a_file_of_its_own_states_them_for_any_format_and_they_are_saved(read, tmp_path):
    data = read("Instance;Requires;Why\na;k % 128 == 0;no masks\nb;\na;m <= 16\n", PLAIN)
    assert bounds(data) == {"a": BOUNDS, "b": ()}
    save(data, tmp_path / "saved.parquet")
    assert bounds(load([tmp_path / "saved.parquet"])) == bounds(data)
    assert bounds(read((tmp_path / "saved.parquet").read_bytes(), PLAIN)) == bounds(data)


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([f"{HEAD}1,2,3,a,5,k % 0 == 0\n"], "line 2: requires is 'k % 0 == 0', but must be"),
        ([f"{HEAD}1,2,3,a,5,m < 8 or n < 8\n"], "line 2: requires is"),
        ([f'{HEAD}1,2,3,a,5,"m <= 1,024"\n'], "line 2: requires is"),
        ([f"{HEAD}1,2,3,a,5,rows < 8\n"], "'rows', but the sizes are m, n, k, batch"),
        ([PLAIN, "instance,requires\nc,m < 8\n"], "line 2: no timing is of the instance 'c'"),
        ([PLAIN, "instance,requires\na,aligned\n"], "line 2: requires is 'aligned'"),
        ([PLAIN, "instance,requires\na,m < 8,n < 8\n"], "line 2: .* more cells follow"),
        (["instance,requires\na,m < 8\n"], "there are no timings"),
    ],
)
def test_a_condition_that_cannot_be_applied_is_refused(read, tables, cause):
    with pytest.raises(InputError, match=cause):
        read(*tables)
