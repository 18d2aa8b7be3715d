import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gemmpick.core.dtypes import ITEM_BYTES
from gemmpick.core.errors import InputError
from gemmpick.core.problem import LAYOUTS, SCALES, Problem
from gemmpick.workloads.listing import Listing
from gemmpick.workloads.numerals import real_number
from gemmpick.workloads.spreadsheet import find_table, write_csv

HEADER = "m,n,k,layout,dtype,bias,count\n"
TABLE = HEADER + "8,4096,32,rr,float16,True,3\n1,2,3,cr,float32,False,1\n"
COUNTS = {
    Problem(8, 4096, 32, 1, "rr", "float16", True): 3,
    Problem(1, 2, 3, 1, "cr", "float32"): 1,
}


def each_line(template, text=TABLE):
    return "".join(template.format(line) + "\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        *(TABLE.replace(",", delimiter) for delimiter in (",", ";", "\t", " , ", "   ")),
        "\ufeff" + TABLE.upper().replace("\n", "\r\n").strip(),
        "Shapes: M, N and K;;\n\n" + TABLE.replace(",", ";").replace("\n", "\n;;;\n"),
        "Größen\n".encode("cp1252") + TABLE.encode(),
        gzip.compress(TABLE.encode()),
        each_line('"{}"', TABLE.replace(",", '","')),
        each_line("| {} |", TABLE.replace(",", " | ")).replace("\n", "\n|---|:-:|\n", 1),
        "1\n2\n3\n" + each_line("| {} | |"),
        each_line("> {}"),
        each_line(",{},,"),
        each_line('{},"two\nlines"'),
        HEADER.replace("\n", ",command\n")
        + each_line("{},rocblas-bench -m 5", TABLE[len(HEADER) :]),
        each_line("C:\\runs\\,{},C:\\"),
        each_line("#1,{}").replace("#1", "id", 1),
        each_line("x,{}") + "Total,9,4098,35,,,,4\n",
        "# " + TABLE + "# 5,5,5\nExported on day 3\n",
        TABLE.replace("\n1,2,3,cr", "\nk,n,m,layout,dtype,bias,count\n3,2,1,cr"),
        TABLE.replace("float16,True", "torch.half,4096").replace("float32,False", "fp32,"),
        *(TABLE.replace("4096", n) for n in ('"4,096"', "4096.0", "4 096", "4.096E+03", "'4096")),
        *(TABLE.replace(",", ";").replace("4096", n) for n in ("4.096", "4096,00", "4.096,00")),
    ],
)
def test_the_ways_a_table_is_saved(read, text):
    assert read(text).counts == COUNTS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("M,K,N,Bias\n1,3,2,2", "1x2x3 cc bfloat16 bias"),
        ("B,M,N,K,q_dtype_w\n4, 1, 2, 3,torch.int8", "1x2x3 rc int8 batch=4"),
        (
            "m,n,k,dtype,outdtype\n1,2,3,torch.bfloat16,torch.float32",
            "1x2x3 rc bfloat16 out_dtype=float32",
        ),
        ("m,n,k,a_t,b_t\n2,1,3,false,false", "1x2x3 rr bfloat16"),
        ("transA;transB;m;n;k;lda\nT;N;16;8;32;33", "8x16x32 rc bfloat16 alignment=16,2,16"),
        ("m,n,k,dtype\n1,2,3,float8_e4m3fn", "1x2x3 cc float8_e4m3fn scale=row out_dtype=bfloat16"),
        ("m,n,k,dtype,tf32\n1,2,3,float32,TRUE", "1x2x3 cc float32 tf32"),
    ],
)
def test_columns(problems, text, expected):
    assert problems(text, layout="cc") == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m,n,k\n1,2,3\n1,x,3", "line 3: n is 'x', which is not a whole number"),
        ("m,n,k\n1,2,3\n#DIV/0!,2,3", "line 3: m is '#DIV/0!'"),
        ("m,n,k\n1,2,3\n1,2", "line 3: k is empty"),
        ("m,n,k\n0,2,3", "m is '0', but must be at least 1"),
        ("m,n,k\n1.5,2,3", "not a whole number"),
        ("m;n;k\n1.000;2;3", "ambiguous"),
        ("m,n,k\n1.31E+05,2,3", "rounded"),
        ("m,n,k\n1,024,2,3", "4 cells under 3 columns"),
        ("m n k batch count\n1 2 3 4 5\n1 2 3       5", "line 3 has 4 cells where 5"),
        ("   m  n  k\n0  1  2  3", "an unnamed index column"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6,x\n', "line 2: a quote is not closed"),
        ("m,n,k,M\n1,2,3,4", "two columns are named 'm'"),
        ("m,n,k,layout\n1,2,3,nn", "transA and transB"),
        ("m,n,k,bias\n1,2,3,maybe", "true or false"),
        ("m,n,k,scale\n1,2,3,block", "one of none, tensor, row"),
        ("m,n,k,count,form_counts\n1,2,3,9,1|2", "does not add up"),
        ("batch_size,n,k\n1,2,3", "if batch_size is m"),
        ("m,n\n1,2", "no column k"),
        ("1,2,3\n4,5,6", "no header"),
        ("m,n,k\n", "no rows"),
        ("", "empty"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=f"input.txt.*{message}"):
        read(text)


def test_notes(read):
    workload = read("m,n,k,layout,dtype,Batch Size\n1,2,3,rc,int8,4\n1,2,3,rc,complex64,4\nend")
    assert len(workload.counts) == 1
    skipped_type, footer, unread = workload.notes
    assert "'complex64'" in skipped_type
    assert "line 4" in footer
    assert "columns not read: 'batch_size'" in unread


def test_cutlass_report(read):
    workload = read(
        "tag,OperationKind,Disposition,Status,m,n,k,A,B,C,Runtime\n"
        "x,gemm,passed,success,16,8,32,f16:row,f16:column,f32:column,0.5\n"
        "x,gemm,incorrect,success,16,8,32,f16:row,f16:column,f32:column,0.1\n"
        "x,gemm,not_run,error_internal,16,8,32,f16:row,f16:row,f16:row,0\n"
    )
    assert [(str(form.problem), form.count, form.time_us) for form in workload.entries] == [
        ("8x16x32 rc float16 out_dtype=float32", 2, 500),
        ("16x8x32 rr float16", 1, None),
    ]


@pytest.mark.parametrize(
    ("text", "delimiter", "value"),
    [("1,5", ";", 1.5), ("1.234,5", ";", 1234.5), ("1,234.5", "\t", 1234.5), ("1,234", ",", 1234)],
)
def test_real_numbers(text, delimiter, value):
    assert real_number(text, delimiter)[0] == value


def test_a_table_has_one_decimal_mark():
    lines = enumerate(["m;n;k;t", "1;1;1;0,5", "1;1;1;1.234"], 1)
    first, second = find_table(lines, ("m", "n", "k")).rows()
    assert first.number("t") == 0.5
    with pytest.raises(InputError, match="decimal mark"):
        second.number("t")


def test_written_formulas_stay_text():
    written = io.StringIO()
    write_csv(written, ["=a", "b", "c"], [["@x", -1, "+1"]])
    assert written.getvalue() == "'=a,b,c\n'@x,-1,'+1\n"


ROWS = st.tuples(
    *[st.sampled_from([8, 9])] * 3,
    st.sampled_from(LAYOUTS[:2]),
    st.sampled_from(["float32", "float8_e4m3fn"]),
    st.integers(1, 5),
    *[st.sampled_from(["", 9, 12, 64])] * 3,
    st.sampled_from(["", *SCALES]),
    st.sampled_from(["", *ITEM_BYTES]),
    *[st.booleans()] * 3,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(ROWS, min_size=1, max_size=30))
def test_a_listing_reads_back_as_the_same_workload(read, rows):
    header = "m n k layout dtype count lda ldb ldc scale out_dtype fast_accum tf32 preshuffled"
    original, listed = io.StringIO(), io.StringIO()
    write_csv(original, header.split(), rows)
    workload = read(original.getvalue())
    listing = Listing(workload.entries)
    write_csv(listed, listing.columns, listing)
    assert listed.getvalue().count("\n") == 1 + len({row[:5] for row in rows})
    again = read(listed.getvalue())
    assert again.counts == workload.counts
    assert {(form.problem, form.leading, form.count) for form in again.entries} == {
        (form.problem, form.leading, form.count) for form in workload.entries
    }


@pytest.mark.parametrize(
    "text",
    [
        'm,n,k,"layer\nname",batch\n1,2,3,x,4',
        'id,"layer\nname",m,n,k,"a ""wrapped""\n\nnote",batch\n7,x,1,2,3,y,4',
        'm;"layer\nname";n;k;"batch\ncount"\n1;x;2;3;4',
        '"A title that is never closed\nm,n,k,batch\n1,2,3,4',
    ],
)
def test_a_header_cell_may_hold_line_breaks(problems, text):
    assert problems(text) == ["1x2x3 rc bfloat16 batch=4"]


def test_a_time_is_read_or_said_to_be_left_out(read):
    full_width = "".join(chr(ord(each) + 0xFEE0) for each in "12.5")
    times = [full_width, "inf", "-1", "0", "10\N{SUPERSCRIPT TWO}"]
    workload = read("m,n,k,us\n" + "".join(f"{m},2,3,{us}\n" for m, us in enumerate(times, 1)))
    assert [form.time_us for form in workload.entries] == [12.5, None, None, None, None]
    assert "a time that is not a number is left out (1 of" in workload.notes[-1]
