// One made-up entry.
instances = {{
    "ck::tensor_layout::gemm::RowMajor", "ck::tensor_layout::gemm::ColumnMajor", "ck::Tuple<>",
    "ck::tensor_layout::gemm::RowMajor", "ck::half_t", "ck::half_t", "float", "ck::half_t",
    "ck::Tuple<>", "ck::half_t", "Pass", "Pass", "Pass", "Default", "1", "128", "64", "32", "64",
    "8", "8", "32", "32", "1", "1", "S<8,16,1>", "S<1,0,2>", "S<1,0,2>", "2", "8", "8", "1",
    "S<8,16,1>", "S<1,0,2>", "S<1,0,2>", "2", "8", "8", "1", "1", "1", "S<1,32,1,4>", "8"
}};
