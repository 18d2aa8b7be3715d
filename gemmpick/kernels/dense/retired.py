"""Instances that won next to nothing on the H100, and are no longer measured or picked.

They still run for a program or a selector file that names them.
"""

_NAMES = """
    gemv_1x4x1024_s1_w4 gemv_1x8x2048_s1_w8 persistent_tma_128x128x128_s5_w8_p1_e1_fp8
    split_k_16x64x256_s8_w4_k64_f1_swap_fp8 split_k_32x64x256_s4_w4_k64_f2_swap_fp8
    swapped_16x64x256_s8_w4_fp8 swapped_32x128x128_s5_w4 swapped_32x64x128_s8_w4
    swapped_32x64x256_s4_w4 swapped_32x64x256_s4_w4_fp8 swapped_32x64x256_s8_w4_fp8
    tiled_16x64x128_s5_w4 tiled_32x16x256_s5_w4 tiled_32x32x128_s6_w4 tiled_64x128x128_s4_w4_fp8
    tiled_64x16x256_s4_w4 tiled_64x16x256_s6_w4_fp8 tiled_64x32x128_s6_w4 tiled_64x64x128_s10_w4_fp8
    tiled_64x64x128_s5_w4 tma_128x128x128_s3_w8_fp8 tma_128x128x128_s6_w8_fp8
    tma_128x128x32_s3_w8_fp32 tma_128x32x128_s5_w4 tma_128x64x128_s4_w4 tma_128x64x32_s4_w4_fp32
    tma_16x128x128_s6_w4_swap tma_16x64x128_s8_w4_swap tma_64x128x128_s4_w8_swap_fp8
    tma_64x128x128_s8_w4_fp8 tma_64x128x64_s4_w4 tma_64x128x64_s4_w4_swap tma_64x16x128_s8_w4
    tma_64x256x64_s5_w8_swap tma_64x32x128_s8_w4 tma_64x64x64_s8_w4
    tma_split_k_128x128x128_s6_w8_k64_f1_fp8 tma_split_k_128x128x64_s3_w4_k64_f2
    tma_split_k_16x64x256_s5_w4_k64_f2_swap_fp8 tma_split_k_16x64x256_s8_w4_k64_f1_swap_fp8
    tma_split_k_32x128x64_s5_w4_k64_f2_swap tma_split_k_64x128x128_s4_w4_k64_f2_fp8
    tma_split_k_64x64x256_s6_w4_k64_f1_fp8 tma_split_k_64x64x64_s4_w4_k64_f2
"""
RETIRED = frozenset(_NAMES.split())
