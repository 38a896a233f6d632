// tileflow's stand-in for the Poplar SDK header of this name. The values are from the Tile Vertex
// ISA 1.2.3, graphcore/llvm-project-fork and Saghetti0/graphcore-ipu-research.
#pragma once

#define CTXT_WORKERS 6
#define TEXCH_SYNCZONE_LOCAL 2

#if __IPU_ARCH_VERSION__ == 1
#define TMEM_REGION0_BASE_ADDR 0x40000
#define TMEM_REGION1_BASE_ADDR 0x60000
#define CSR_W_REPEAT_COUNT__VALUE__MASK 0xFFF
#else
#define TMEM_REGION0_BASE_ADDR 0x4C000
#define TMEM_REGION1_BASE_ADDR 0x80000
#define CSR_W_REPEAT_COUNT__VALUE__MASK 0xFFFF
#endif
#define TMEM_ELEMSIZE 0x4000
#define TMEM_BYTE_MAX_ADDRESS_WIDTH 21
#define TMEM_FULL_ADDRESS_MASK 0x1FFFFF

// Masks are not shifted.
#define CSR_W_WSR__CTXTID_M1__MASK 7
#define CSR_W_FP_CLR__ZAACC__SHIFT 3
#define CSR_W_FP_CLR__ZAACC__MASK 1
#define CSR_W_FP_CTL__INDEX 258
#define CSR_S_FP_ICTL__INDEX 32
#define CSR_S_FP_INFMT__INDEX 49
#define CSR_S_FP_ISCL__INDEX 51
#define CSR_W_FP_NFMT__INDEX 265
#define CSR_W_FP_SCL__INDEX 266
#define CSR_S_FP_ICTL__OFLO__SHIFT 2
#define CSR_S_FP_ICTL__OFLO__MASK 1
#define CSR_S_FP_ICTL__ESR__SHIFT 19
#define CSR_S_FP_ICTL__ESR__MASK 1
#define CSR_S_FP_ICTL__NANOO__SHIFT 20
#define CSR_S_FP_ICTL__NANOO__MASK 1

#define TSTACC_P0 0
#define TSTACC_P1 1
#define TISTACC_P0 0
#define TISTACC_P1 1

// The real encoding of these is not public. Here they are 8 * (engines - 1) + phase. For SLIC
// the phase is the weight index, or in float32 twice that plus P.
#define TAMP_F16V4_E1_P0 0
#define TAMP_F16V4_E1_P1 1
#define TAMP_F16V4_E1_P2 2
#define TAMP_F16V4_E1_P3 3
#define TAMP_F16V4_E2_P0 8
#define TAMP_F16V4_E2_P1 9
#define TAMP_F16V4_E2_P2 10
#define TAMP_F16V4_E2_P3 11
#define TAMP_F16V4_E4_P0 24
#define TAMP_F16V4_E4_P1 25
#define TAMP_F16V4_E4_P2 26
#define TAMP_F16V4_E4_P3 27
#define TAMP_F8V8_E4_P0 24
#define TAMP_F8V8_E4_P1 25
#define TAMP_F8V8_E4_P2 26
#define TAMP_F8V8_E4_P3 27
#define TAMP_F32_E1_P0 0
#define TAMP_F32_E1_P1 1
#define TAMP_F32_E1_P2 2
#define TAMP_F32_E1_P3 3
#define TAMP_F32_E1_P4 4
#define TAMP_F32_E1_P5 5
#define TAMP_F32_E1_P6 6
#define TAMP_F32_E1_P7 7
#define TAMP_F32_E2_P0 8
#define TAMP_F32_E2_P1 9
#define TAMP_F32_E2_P2 10
#define TAMP_F32_E2_P3 11
#define TAMP_F32_E2_P4 12
#define TAMP_F32_E2_P5 13
#define TAMP_F32_E2_P6 14
#define TAMP_F32_E2_P7 15
#define TAMP_F32_E4_P0 24
#define TAMP_F32_E4_P1 25
#define TAMP_F32_E4_P2 26
#define TAMP_F32_E4_P3 27
#define TAMP_F32_E4_P4 28
#define TAMP_F32_E4_P5 29
#define TAMP_F32_E4_P6 30
#define TAMP_F32_E4_P7 31
#define TSLIC_F16V4_1x3_W0 16
#define TSLIC_F16V4_1x3_W1 17
#define TSLIC_F16V4_1x3_W2 18
#define TSLIC_F16V4_1x3_W3 19
#define TSLIC_F16V4_1x4_W0 24
#define TSLIC_F16V4_1x4_W1 25
#define TSLIC_F16V4_1x4_W2 26
#define TSLIC_F16V4_1x4_W3 27
#define TSLIC_F32_1x3_W0_P0 16
#define TSLIC_F32_1x3_W0_P1 17
#define TSLIC_F32_1x3_W1_P0 18
#define TSLIC_F32_1x3_W1_P1 19
#define TSLIC_F32_1x3_W2_P0 20
#define TSLIC_F32_1x3_W2_P1 21
#define TSLIC_F32_1x3_W3_P0 22
#define TSLIC_F32_1x3_W3_P1 23
#define TSLIC_F32_1x4_W0_P0 24
#define TSLIC_F32_1x4_W0_P1 25
#define TSLIC_F32_1x4_W1_P0 26
#define TSLIC_F32_1x4_W1_P1 27
#define TSLIC_F32_1x4_W2_P0 28
#define TSLIC_F32_1x4_W2_P1 29
#define TSLIC_F32_1x4_W3_P0 30
#define TSLIC_F32_1x4_W3_P1 31
