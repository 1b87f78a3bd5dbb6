// Written by `make record-llama` with Transformers 5.27.1.
#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<(d0) -> (d0)>
#map3 = affine_map<(d0, d1) -> (d1)>
#map4 = affine_map<(d0, d1) -> (d0, d1)>
#map5 = affine_map<(d0, d1, d2) -> (d0, d2)>
#map6 = affine_map<(d0, d1, d2, d3) -> (d0, 0, 0, 0)>
#map7 = affine_map<(d0, d1, d2, d3) -> (0, 0, d2, 0)>
#map8 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map9 = affine_map<(d0, d1, d2, d3) -> (0, 0, 0, d3)>
#map10 = affine_map<(d0, d1, d2, d3) -> (d0, d1, 0, d3)>
#map11 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
#map12 = affine_map<(d0, d1, d2, d3) -> ()>
#map13 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map14 = affine_map<(d0, d1, d2) -> (d2)>
#map15 = affine_map<(d0, d1, d2, d3) -> (0, 0, d2, d3)>
#map16 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d3, d4)>
#map17 = affine_map<(d0, d1, d2, d3, d4) -> (d0, d1, d2, d3, d4)>
#map18 = affine_map<(d0, d1, d2, d3) -> (d0, 0, d2, d3)>
#map19 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map20 = affine_map<(d0, d1, d2) -> (d1, d2)>
module {
  func.func @main(%arg0: tensor<4x16xi64> {shard.name = "input_ids"}, %arg1: tensor<128x64xf32> {shard.name = "model.embed_tokens.weight", shard.parameter}, %arg2: tensor<64x64xf32> {shard.name = "model.layers.0.self_attn.q_proj.weight", shard.parameter}, %arg3: tensor<16x64xf32> {shard.name = "model.layers.0.self_attn.k_proj.weight", shard.parameter}, %arg4: tensor<16x64xf32> {shard.name = "model.layers.0.self_attn.v_proj.weight", shard.parameter}, %arg5: tensor<64x64xf32> {shard.name = "model.layers.0.self_attn.o_proj.weight", shard.parameter}, %arg6: tensor<128x64xf32> {shard.name = "model.layers.0.mlp.gate_proj.weight", shard.parameter}, %arg7: tensor<128x64xf32> {shard.name = "model.layers.0.mlp.up_proj.weight", shard.parameter}, %arg8: tensor<64x128xf32> {shard.name = "model.layers.0.mlp.down_proj.weight", shard.parameter}, %arg9: tensor<64xf32> {shard.name = "model.layers.0.input_layernorm.weight", shard.parameter}, %arg10: tensor<64xf32> {shard.name = "model.layers.0.post_attention_layernorm.weight", shard.parameter}, %arg11: tensor<64x64xf32> {shard.name = "model.layers.1.self_attn.q_proj.weight", shard.parameter}, %arg12: tensor<16x64xf32> {shard.name = "model.layers.1.self_attn.k_proj.weight", shard.parameter}, %arg13: tensor<16x64xf32> {shard.name = "model.layers.1.self_attn.v_proj.weight", shard.parameter}, %arg14: tensor<64x64xf32> {shard.name = "model.layers.1.self_attn.o_proj.weight", shard.parameter}, %arg15: tensor<128x64xf32> {shard.name = "model.layers.1.mlp.gate_proj.weight", shard.parameter}, %arg16: tensor<128x64xf32> {shard.name = "model.layers.1.mlp.up_proj.weight", shard.parameter}, %arg17: tensor<64x128xf32> {shard.name = "model.layers.1.mlp.down_proj.weight", shard.parameter}, %arg18: tensor<64xf32> {shard.name = "model.layers.1.input_layernorm.weight", shard.parameter}, %arg19: tensor<64xf32> {shard.name = "model.layers.1.post_attention_layernorm.weight", shard.parameter}, %arg20: tensor<64xf32> {shard.name = "model.norm.weight", shard.parameter}, %arg21: tensor<128x64xf32> {shard.name = "lm_head.weight", shard.parameter}) -> tensor<4x16x128xf32> {
    %c0_i64 = arith.constant 0 : i64
    %c2_i64 = arith.constant 2 : i64
    %c4_i64 = arith.constant 4 : i64
    %c1_i64 = arith.constant 1 : i64
    %c16_i64 = arith.constant 16 : i64
    %c128 = arith.constant 128 : index
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %true = arith.constant true
    %cst_1 = arith.constant 1.000000e+00 : f32
    %cst_2 = arith.constant dense<0.000000e+00> : tensor<4x8x16x16xf32>
    %cst_3 = arith.constant dense<0.000000e+00> : tensor<f32>
    %cst_4 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_5 = arith.constant dense<true> : tensor<i1>
    %cst_6 = arith.constant 0.59460355750136051 : f64
    %cst_7 = arith.constant 0xFFF0000000000000 : f64
    %cst_8 = arith.constant 9.9999999999999995E-7 : f64
    %cst_9 = arith.constant dense_resource<torch_tensor_4_torch.float32> : tensor<4xf32>
    %cst_10 = arith.constant 6.400000e+01 : f32
    %0 = tensor.empty() : tensor<4x16x64xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<4x16xi64>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: i64, %out: f32):
      %178 = arith.index_cast %in : i64 to index
      %179 = linalg.index 2 : index
      %180 = arith.cmpi slt, %178, %c128 : index
      cf.assert %180, "index must be smaller than dim size"
      %181 = arith.cmpi sge, %in, %c0_i64 : i64
      cf.assert %181, "index must be larger or equal to 0"
      %extracted = tensor.extract %arg1[%178, %179] : tensor<128x64xf32>
      linalg.yield %extracted : f32
    } -> tensor<4x16x64xf32>
    %2 = tensor.empty() : tensor<16xi64>
    %3 = linalg.generic {indexing_maps = [#map2], iterator_types = ["parallel"]} outs(%2 : tensor<16xi64>) {
    ^bb0(%out: i64):
      %178 = linalg.index 0 : index
      %179 = arith.index_cast %178 : index to i64
      linalg.yield %179 : i64
    } -> tensor<16xi64>
    %4 = tensor.empty() : tensor<4x16xi64>
    %5 = linalg.generic {indexing_maps = [#map3, #map4], iterator_types = ["parallel", "parallel"]} ins(%3 : tensor<16xi64>) outs(%4 : tensor<4x16xi64>) {
    ^bb0(%in: i64, %out: i64):
      linalg.yield %in : i64
    } -> tensor<4x16xi64>
    %extracted_slice = tensor.extract_slice %5[0, 0] [4, 1] [1, 1] : tensor<4x16xi64> to tensor<4x1xi64>
    %6 = tensor.empty() : tensor<4x1xi64>
    %7 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice : tensor<4x1xi64>) outs(%6 : tensor<4x1xi64>) {
    ^bb0(%in: i64, %out: i64):
      %178 = arith.subi %in, %c1_i64 : i64
      linalg.yield %178 : i64
    } -> tensor<4x1xi64>
    %concat = tensor.concat dim(1) %7, %5 : (tensor<4x1xi64>, tensor<4x16xi64>) -> tensor<4x17xi64>
    %extracted_slice_11 = tensor.extract_slice %concat[0, 0] [4, 16] [1, 1] : tensor<4x17xi64> to tensor<4x16xi64>
    %extracted_slice_12 = tensor.extract_slice %concat[0, 1] [4, 16] [1, 1] : tensor<4x17xi64> to tensor<4x16xi64>
    %8 = linalg.generic {indexing_maps = [#map4, #map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%extracted_slice_12, %extracted_slice_11 : tensor<4x16xi64>, tensor<4x16xi64>) outs(%4 : tensor<4x16xi64>) {
    ^bb0(%in: i64, %in_92: i64, %out: i64):
      %178 = arith.subi %in, %in_92 : i64
      linalg.yield %178 : i64
    } -> tensor<4x16xi64>
    %9 = tensor.empty() : tensor<4x16xi1>
    %10 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%8 : tensor<4x16xi64>) outs(%9 : tensor<4x16xi1>) {
    ^bb0(%in: i64, %out: i1):
      %178 = arith.cmpi ne, %in, %c1_i64 : i64
      linalg.yield %178 : i1
    } -> tensor<4x16xi1>
    %11 = linalg.generic {indexing_maps = [#map4, #map4], iterator_types = ["parallel", "parallel"]} ins(%10 : tensor<4x16xi1>) outs(%4 : tensor<4x16xi64>) {
    ^bb0(%in: i1, %out: i64):
      %178 = arith.extui %in : i1 to i64
      linalg.yield %178 : i64
    } -> tensor<4x16xi64>
    %12 = linalg.fill ins(%c0_i64 : i64) outs(%4 : tensor<4x16xi64>) -> tensor<4x16xi64>
    %13 = tensor.empty() : tensor<4xi64>
    %14 = linalg.fill ins(%c0_i64 : i64) outs(%13 : tensor<4xi64>) -> tensor<4xi64>
    %15 = linalg.generic {indexing_maps = [#map5, #map], iterator_types = ["parallel", "parallel", "reduction"]} ins(%11 : tensor<4x16xi64>) outs(%12 : tensor<4x16xi64>) {
    ^bb0(%in: i64, %out: i64):
      %178 = linalg.index 2 : index
      %c0 = arith.constant 0 : index
      %179 = arith.cmpi eq, %178, %c0 : index
      %180 = arith.addi %out, %in : i64
      %181 = arith.select %179, %in, %180 : i64
      %182 = linalg.index 2 : index
      %183 = linalg.index 1 : index
      %184 = arith.cmpi ule, %182, %183 : index
      %185 = arith.select %184, %181, %out : i64
      linalg.yield %185 : i64
    } -> tensor<4x16xi64>
    %16 = linalg.generic {indexing_maps = [#map2], iterator_types = ["parallel"]} outs(%13 : tensor<4xi64>) {
    ^bb0(%out: i64):
      %178 = linalg.index 0 : index
      %179 = arith.index_cast %178 : index to i64
      linalg.yield %179 : i64
    } -> tensor<4xi64>
    %expanded = tensor.expand_shape %16 [[0, 1, 2, 3]] output_shape [4, 1, 1, 1] : tensor<4xi64> into tensor<4x1x1x1xi64>
    %expanded_13 = tensor.expand_shape %3 [[0, 1, 2, 3]] output_shape [1, 1, 16, 1] : tensor<16xi64> into tensor<1x1x16x1xi64>
    %expanded_14 = tensor.expand_shape %3 [[0, 1, 2, 3]] output_shape [1, 1, 1, 16] : tensor<16xi64> into tensor<1x1x1x16xi64>
    %17 = tensor.empty() : tensor<4x1x16x1xi64>
    %18 = linalg.generic {indexing_maps = [#map6, #map7, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded, %expanded_13 : tensor<4x1x1x1xi64>, tensor<1x1x16x1xi64>) outs(%17 : tensor<4x1x16x1xi64>) {
    ^bb0(%in: i64, %in_92: i64, %out: i64):
      %178 = arith.cmpi slt, %in, %c0_i64 : i64
      %179 = arith.addi %in, %c4_i64 : i64
      %180 = arith.select %178, %179, %in : i64
      %181 = arith.index_cast %180 : i64 to index
      %182 = arith.cmpi slt, %in_92, %c0_i64 : i64
      %183 = arith.addi %in_92, %c16_i64 : i64
      %184 = arith.select %182, %183, %in_92 : i64
      %185 = arith.index_cast %184 : i64 to index
      %extracted = tensor.extract %5[%181, %185] : tensor<4x16xi64>
      linalg.yield %extracted : i64
    } -> tensor<4x1x16x1xi64>
    %19 = tensor.empty() : tensor<4x1x1x16xi64>
    %20 = linalg.generic {indexing_maps = [#map6, #map9, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded, %expanded_14 : tensor<4x1x1x1xi64>, tensor<1x1x1x16xi64>) outs(%19 : tensor<4x1x1x16xi64>) {
    ^bb0(%in: i64, %in_92: i64, %out: i64):
      %178 = arith.cmpi slt, %in, %c0_i64 : i64
      %179 = arith.addi %in, %c4_i64 : i64
      %180 = arith.select %178, %179, %in : i64
      %181 = arith.index_cast %180 : i64 to index
      %182 = arith.cmpi slt, %in_92, %c0_i64 : i64
      %183 = arith.addi %in_92, %c16_i64 : i64
      %184 = arith.select %182, %183, %in_92 : i64
      %185 = arith.index_cast %184 : i64 to index
      %extracted = tensor.extract %5[%181, %185] : tensor<4x16xi64>
      linalg.yield %extracted : i64
    } -> tensor<4x1x1x16xi64>
    %21 = tensor.empty() : tensor<4x1x16x16xi1>
    %22 = linalg.generic {indexing_maps = [#map10, #map11, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%20, %18 : tensor<4x1x1x16xi64>, tensor<4x1x16x1xi64>) outs(%21 : tensor<4x1x16x16xi1>) {
    ^bb0(%in: i64, %in_92: i64, %out: i1):
      %178 = arith.cmpi sle, %in, %in_92 : i64
      linalg.yield %178 : i1
    } -> tensor<4x1x16x16xi1>
    %23 = linalg.generic {indexing_maps = [#map12, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%cst_5, %22 : tensor<i1>, tensor<4x1x16x16xi1>) outs(%21 : tensor<4x1x16x16xi1>) {
    ^bb0(%in: i1, %in_92: i1, %out: i1):
      %178 = arith.andi %in, %in_92 : i1
      linalg.yield %178 : i1
    } -> tensor<4x1x16x16xi1>
    %24 = linalg.generic {indexing_maps = [#map6, #map7, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded, %expanded_13 : tensor<4x1x1x1xi64>, tensor<1x1x16x1xi64>) outs(%17 : tensor<4x1x16x1xi64>) {
    ^bb0(%in: i64, %in_92: i64, %out: i64):
      %178 = arith.cmpi slt, %in, %c0_i64 : i64
      %179 = arith.addi %in, %c4_i64 : i64
      %180 = arith.select %178, %179, %in : i64
      %181 = arith.index_cast %180 : i64 to index
      %182 = arith.cmpi slt, %in_92, %c0_i64 : i64
      %183 = arith.addi %in_92, %c16_i64 : i64
      %184 = arith.select %182, %183, %in_92 : i64
      %185 = arith.index_cast %184 : i64 to index
      %extracted = tensor.extract %15[%181, %185] : tensor<4x16xi64>
      linalg.yield %extracted : i64
    } -> tensor<4x1x16x1xi64>
    %25 = linalg.generic {indexing_maps = [#map6, #map9, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded, %expanded_14 : tensor<4x1x1x1xi64>, tensor<1x1x1x16xi64>) outs(%19 : tensor<4x1x1x16xi64>) {
    ^bb0(%in: i64, %in_92: i64, %out: i64):
      %178 = arith.cmpi slt, %in, %c0_i64 : i64
      %179 = arith.addi %in, %c4_i64 : i64
      %180 = arith.select %178, %179, %in : i64
      %181 = arith.index_cast %180 : i64 to index
      %182 = arith.cmpi slt, %in_92, %c0_i64 : i64
      %183 = arith.addi %in_92, %c16_i64 : i64
      %184 = arith.select %182, %183, %in_92 : i64
      %185 = arith.index_cast %184 : i64 to index
      %extracted = tensor.extract %15[%181, %185] : tensor<4x16xi64>
      linalg.yield %extracted : i64
    } -> tensor<4x1x1x16xi64>
    %26 = linalg.generic {indexing_maps = [#map11, #map10, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%24, %25 : tensor<4x1x16x1xi64>, tensor<4x1x1x16xi64>) outs(%21 : tensor<4x1x16x16xi1>) {
    ^bb0(%in: i64, %in_92: i64, %out: i1):
      %178 = arith.cmpi eq, %in, %in_92 : i64
      linalg.yield %178 : i1
    } -> tensor<4x1x16x16xi1>
    %27 = linalg.generic {indexing_maps = [#map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%23, %26 : tensor<4x1x16x16xi1>, tensor<4x1x16x16xi1>) outs(%21 : tensor<4x1x16x16xi1>) {
    ^bb0(%in: i1, %in_92: i1, %out: i1):
      %178 = arith.andi %in, %in_92 : i1
      linalg.yield %178 : i1
    } -> tensor<4x1x16x16xi1>
    %expanded_15 = tensor.expand_shape %3 [[0, 1, 2]] output_shape [1, 16, 1] : tensor<16xi64> into tensor<1x16x1xi64>
    %28 = tensor.empty() : tensor<1x16x1xf32>
    %29 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_15 : tensor<1x16x1xi64>) outs(%28 : tensor<1x16x1xf32>) {
    ^bb0(%in: i64, %out: f32):
      %178 = arith.sitofp %in : i64 to f32
      linalg.yield %178 : f32
    } -> tensor<1x16x1xf32>
    %30 = tensor.empty() : tensor<1x16x4xf32>
    %31 = linalg.generic {indexing_maps = [#map13, #map14, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%29, %cst_9 : tensor<1x16x1xf32>, tensor<4xf32>) outs(%30 : tensor<1x16x4xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<1x16x4xf32>
    %concat_16 = tensor.concat dim(2) %31, %31 : (tensor<1x16x4xf32>, tensor<1x16x4xf32>) -> tensor<1x16x8xf32>
    %32 = tensor.empty() : tensor<1x16x8xf32>
    %33 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%concat_16 : tensor<1x16x8xf32>) outs(%32 : tensor<1x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.cos %in : f32
      linalg.yield %178 : f32
    } -> tensor<1x16x8xf32>
    %34 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%concat_16 : tensor<1x16x8xf32>) outs(%32 : tensor<1x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.sin %in : f32
      linalg.yield %178 : f32
    } -> tensor<1x16x8xf32>
    %35 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1 : tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %36 = tensor.empty() : tensor<4x16x1xf32>
    %37 = linalg.fill ins(%cst : f32) outs(%36 : tensor<4x16x1xf32>) -> tensor<4x16x1xf32>
    %38 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%35 : tensor<4x16x64xf32>) outs(%37 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %39 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%38 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.divf %in, %cst_10 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %40 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%39 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_8 : f64 to f32
      %179 = arith.addf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x16x1xf32>
    %41 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%40 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.rsqrt %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %42 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1, %41 : tensor<4x16x64xf32>, tensor<4x16x1xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %43 = linalg.generic {indexing_maps = [#map14, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg9, %42 : tensor<64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %44 = tensor.empty() : tensor<64x64xf32>
    %transposed = linalg.transpose ins(%arg2 : tensor<64x64xf32>) outs(%44 : tensor<64x64xf32>) permutation = [1, 0] 
    %collapsed = tensor.collapse_shape %43 [[0, 1], [2]] : tensor<4x16x64xf32> into tensor<64x64xf32>
    %45 = linalg.fill ins(%cst : f32) outs(%44 : tensor<64x64xf32>) -> tensor<64x64xf32>
    %46 = linalg.matmul ins(%collapsed, %transposed : tensor<64x64xf32>, tensor<64x64xf32>) outs(%45 : tensor<64x64xf32>) -> tensor<64x64xf32>
    %expanded_17 = tensor.expand_shape %46 [[0, 1], [2, 3]] output_shape [4, 16, 8, 8] : tensor<64x64xf32> into tensor<4x16x8x8xf32>
    %47 = tensor.empty() : tensor<4x8x16x8xf32>
    %transposed_18 = linalg.transpose ins(%expanded_17 : tensor<4x16x8x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) permutation = [0, 2, 1, 3] 
    %48 = tensor.empty() : tensor<64x16xf32>
    %transposed_19 = linalg.transpose ins(%arg3 : tensor<16x64xf32>) outs(%48 : tensor<64x16xf32>) permutation = [1, 0] 
    %49 = linalg.fill ins(%cst : f32) outs(%48 : tensor<64x16xf32>) -> tensor<64x16xf32>
    %50 = linalg.matmul ins(%collapsed, %transposed_19 : tensor<64x64xf32>, tensor<64x16xf32>) outs(%49 : tensor<64x16xf32>) -> tensor<64x16xf32>
    %expanded_20 = tensor.expand_shape %50 [[0, 1], [2, 3]] output_shape [4, 16, 2, 8] : tensor<64x16xf32> into tensor<4x16x2x8xf32>
    %51 = tensor.empty() : tensor<4x2x16x8xf32>
    %transposed_21 = linalg.transpose ins(%expanded_20 : tensor<4x16x2x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) permutation = [0, 2, 1, 3] 
    %transposed_22 = linalg.transpose ins(%arg4 : tensor<16x64xf32>) outs(%48 : tensor<64x16xf32>) permutation = [1, 0] 
    %52 = linalg.matmul ins(%collapsed, %transposed_22 : tensor<64x64xf32>, tensor<64x16xf32>) outs(%49 : tensor<64x16xf32>) -> tensor<64x16xf32>
    %expanded_23 = tensor.expand_shape %52 [[0, 1], [2, 3]] output_shape [4, 16, 2, 8] : tensor<64x16xf32> into tensor<4x16x2x8xf32>
    %transposed_24 = linalg.transpose ins(%expanded_23 : tensor<4x16x2x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) permutation = [0, 2, 1, 3] 
    %expanded_25 = tensor.expand_shape %33 [[0], [1, 2], [3]] output_shape [1, 1, 16, 8] : tensor<1x16x8xf32> into tensor<1x1x16x8xf32>
    %expanded_26 = tensor.expand_shape %34 [[0], [1, 2], [3]] output_shape [1, 1, 16, 8] : tensor<1x16x8xf32> into tensor<1x1x16x8xf32>
    %53 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_18, %expanded_25 : tensor<4x8x16x8xf32>, tensor<1x1x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x8xf32>
    %extracted_slice_27 = tensor.extract_slice %transposed_18[0, 0, 0, 0] [4, 8, 16, 4] [1, 1, 1, 1] : tensor<4x8x16x8xf32> to tensor<4x8x16x4xf32>
    %extracted_slice_28 = tensor.extract_slice %transposed_18[0, 0, 0, 4] [4, 8, 16, 4] [1, 1, 1, 1] : tensor<4x8x16x8xf32> to tensor<4x8x16x4xf32>
    %54 = tensor.empty() : tensor<4x8x16x4xf32>
    %55 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_28 : tensor<4x8x16x4xf32>) outs(%54 : tensor<4x8x16x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.negf %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x4xf32>
    %concat_29 = tensor.concat dim(3) %55, %extracted_slice_27 : (tensor<4x8x16x4xf32>, tensor<4x8x16x4xf32>) -> tensor<4x8x16x8xf32>
    %56 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat_29, %expanded_26 : tensor<4x8x16x8xf32>, tensor<1x1x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x8xf32>
    %57 = linalg.generic {indexing_maps = [#map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%53, %56 : tensor<4x8x16x8xf32>, tensor<4x8x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x8xf32>
    %58 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_21, %expanded_25 : tensor<4x2x16x8xf32>, tensor<1x1x16x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x8xf32>
    %extracted_slice_30 = tensor.extract_slice %transposed_21[0, 0, 0, 0] [4, 2, 16, 4] [1, 1, 1, 1] : tensor<4x2x16x8xf32> to tensor<4x2x16x4xf32>
    %extracted_slice_31 = tensor.extract_slice %transposed_21[0, 0, 0, 4] [4, 2, 16, 4] [1, 1, 1, 1] : tensor<4x2x16x8xf32> to tensor<4x2x16x4xf32>
    %59 = tensor.empty() : tensor<4x2x16x4xf32>
    %60 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_31 : tensor<4x2x16x4xf32>) outs(%59 : tensor<4x2x16x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.negf %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x4xf32>
    %concat_32 = tensor.concat dim(3) %60, %extracted_slice_30 : (tensor<4x2x16x4xf32>, tensor<4x2x16x4xf32>) -> tensor<4x2x16x8xf32>
    %61 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat_32, %expanded_26 : tensor<4x2x16x8xf32>, tensor<1x1x16x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x8xf32>
    %62 = linalg.generic {indexing_maps = [#map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%58, %61 : tensor<4x2x16x8xf32>, tensor<4x2x16x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x8xf32>
    %63 = tensor.empty() : tensor<4x2x4x16x8xf32>
    %64 = linalg.generic {indexing_maps = [#map16, #map17], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%62 : tensor<4x2x16x8xf32>) outs(%63 : tensor<4x2x4x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x2x4x16x8xf32>
    %collapsed_33 = tensor.collapse_shape %64 [[0], [1, 2], [3], [4]] : tensor<4x2x4x16x8xf32> into tensor<4x8x16x8xf32>
    %65 = linalg.generic {indexing_maps = [#map16, #map17], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%transposed_24 : tensor<4x2x16x8xf32>) outs(%63 : tensor<4x2x4x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x2x4x16x8xf32>
    %66 = tensor.empty() : tensor<4x1x16x16xf32>
    %67 = linalg.generic {indexing_maps = [#map8, #map12, #map12, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%27, %cst_3, %cst_4 : tensor<4x1x16x16xi1>, tensor<f32>, tensor<f32>) outs(%66 : tensor<4x1x16x16xf32>) {
    ^bb0(%in: i1, %in_92: f32, %in_93: f32, %out: f32):
      %178 = arith.select %in, %in_92, %in_93 : f32
      linalg.yield %178 : f32
    } -> tensor<4x1x16x16xf32>
    %68 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%57 : tensor<4x8x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_6 : f64 to f32
      %179 = arith.mulf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x8x16x8xf32>
    %69 = tensor.empty() : tensor<4x8x8x16xf32>
    %transposed_34 = linalg.transpose ins(%collapsed_33 : tensor<4x8x16x8xf32>) outs(%69 : tensor<4x8x8x16xf32>) permutation = [0, 1, 3, 2] 
    %70 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_34 : tensor<4x8x8x16xf32>) outs(%69 : tensor<4x8x8x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_6 : f64 to f32
      %179 = arith.mulf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x8x8x16xf32>
    %collapsed_35 = tensor.collapse_shape %68 [[0, 1], [2], [3]] : tensor<4x8x16x8xf32> into tensor<32x16x8xf32>
    %collapsed_36 = tensor.collapse_shape %70 [[0, 1], [2], [3]] : tensor<4x8x8x16xf32> into tensor<32x8x16xf32>
    %71 = tensor.empty() : tensor<32x16x16xf32>
    %72 = linalg.fill ins(%cst : f32) outs(%71 : tensor<32x16x16xf32>) -> tensor<32x16x16xf32>
    %73 = linalg.batch_matmul ins(%collapsed_35, %collapsed_36 : tensor<32x16x8xf32>, tensor<32x8x16xf32>) outs(%72 : tensor<32x16x16xf32>) -> tensor<32x16x16xf32>
    %expanded_37 = tensor.expand_shape %73 [[0, 1], [2], [3]] output_shape [4, 8, 16, 16] : tensor<32x16x16xf32> into tensor<4x8x16x16xf32>
    %74 = tensor.empty() : tensor<4x8x16x16xf32>
    %75 = linalg.generic {indexing_maps = [#map8, #map18, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_37, %67 : tensor<4x8x16x16xf32>, tensor<4x1x16x16xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %76 = tensor.empty() : tensor<4x8x16xi64>
    %77 = linalg.fill ins(%c0_i64 : i64) outs(%76 : tensor<4x8x16xi64>) -> tensor<4x8x16xi64>
    %78 = tensor.empty() : tensor<4x8x16xf32>
    %79 = linalg.fill ins(%cst_0 : f32) outs(%78 : tensor<4x8x16xf32>) -> tensor<4x8x16xf32>
    %80:2 = linalg.generic {indexing_maps = [#map8, #map19, #map19], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%75 : tensor<4x8x16x16xf32>) outs(%79, %77 : tensor<4x8x16xf32>, tensor<4x8x16xi64>) {
    ^bb0(%in: f32, %out: f32, %out_92: i64):
      %178 = linalg.index 3 : index
      %179 = arith.index_cast %178 : index to i64
      %180 = arith.maximumf %in, %out : f32
      %181 = arith.cmpf ogt, %in, %out : f32
      %182 = arith.select %181, %179, %out_92 : i64
      linalg.yield %180, %182 : f32, i64
    } -> (tensor<4x8x16xf32>, tensor<4x8x16xi64>)
    %expanded_38 = tensor.expand_shape %80#0 [[0], [1], [2, 3]] output_shape [4, 8, 16, 1] : tensor<4x8x16xf32> into tensor<4x8x16x1xf32>
    %81 = linalg.generic {indexing_maps = [#map8, #map11, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%75, %expanded_38 : tensor<4x8x16x16xf32>, tensor<4x8x16x1xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.subf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %82 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%81 : tensor<4x8x16x16xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.exp %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %83 = tensor.empty() : tensor<4x8x16x1xf32>
    %84 = linalg.fill ins(%cst : f32) outs(%83 : tensor<4x8x16x1xf32>) -> tensor<4x8x16x1xf32>
    %85 = linalg.generic {indexing_maps = [#map8, #map11], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%82 : tensor<4x8x16x16xf32>) outs(%84 : tensor<4x8x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x1xf32>
    %86 = linalg.generic {indexing_maps = [#map8, #map11, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%82, %85 : tensor<4x8x16x16xf32>, tensor<4x8x16x1xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.divf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %87 = tensor.empty() : tensor<4x8x16x16xi1>
    %88 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%75 : tensor<4x8x16x16xf32>) outs(%87 : tensor<4x8x16x16xi1>) {
    ^bb0(%in: f32, %out: i1):
      %178 = arith.extf %in : f32 to f64
      %179 = arith.cmpf oeq, %178, %cst_7 : f64
      linalg.yield %179 : i1
    } -> tensor<4x8x16x16xi1>
    %89 = tensor.empty() : tensor<4x8x16x1xi1>
    %90 = linalg.fill ins(%true : i1) outs(%89 : tensor<4x8x16x1xi1>) -> tensor<4x8x16x1xi1>
    %91 = linalg.generic {indexing_maps = [#map8, #map11], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%88 : tensor<4x8x16x16xi1>) outs(%90 : tensor<4x8x16x1xi1>) {
    ^bb0(%in: i1, %out: i1):
      %178 = arith.andi %in, %out : i1
      linalg.yield %178 : i1
    } -> tensor<4x8x16x1xi1>
    %92 = linalg.generic {indexing_maps = [#map11, #map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%91, %cst_2, %86 : tensor<4x8x16x1xi1>, tensor<4x8x16x16xf32>, tensor<4x8x16x16xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: i1, %in_92: f32, %in_93: f32, %out: f32):
      %178 = arith.select %in, %in_92, %in_93 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %collapsed_39 = tensor.collapse_shape %92 [[0, 1], [2], [3]] : tensor<4x8x16x16xf32> into tensor<32x16x16xf32>
    %collapsed_40 = tensor.collapse_shape %65 [[0, 1, 2], [3], [4]] : tensor<4x2x4x16x8xf32> into tensor<32x16x8xf32>
    %93 = tensor.empty() : tensor<32x16x8xf32>
    %94 = linalg.fill ins(%cst : f32) outs(%93 : tensor<32x16x8xf32>) -> tensor<32x16x8xf32>
    %95 = linalg.batch_matmul ins(%collapsed_39, %collapsed_40 : tensor<32x16x16xf32>, tensor<32x16x8xf32>) outs(%94 : tensor<32x16x8xf32>) -> tensor<32x16x8xf32>
    %expanded_41 = tensor.expand_shape %95 [[0, 1], [2], [3]] output_shape [4, 8, 16, 8] : tensor<32x16x8xf32> into tensor<4x8x16x8xf32>
    %96 = tensor.empty() : tensor<4x16x8x8xf32>
    %transposed_42 = linalg.transpose ins(%expanded_41 : tensor<4x8x16x8xf32>) outs(%96 : tensor<4x16x8x8xf32>) permutation = [0, 2, 1, 3] 
    %collapsed_43 = tensor.collapse_shape %transposed_42 [[0], [1], [2, 3]] : tensor<4x16x8x8xf32> into tensor<4x16x64xf32>
    %transposed_44 = linalg.transpose ins(%arg5 : tensor<64x64xf32>) outs(%44 : tensor<64x64xf32>) permutation = [1, 0] 
    %97 = tensor.empty() : tensor<4x64x64xf32>
    %98 = linalg.generic {indexing_maps = [#map20, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%transposed_44 : tensor<64x64xf32>) outs(%97 : tensor<4x64x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x64x64xf32>
    %99 = linalg.fill ins(%cst : f32) outs(%0 : tensor<4x16x64xf32>) -> tensor<4x16x64xf32>
    %100 = linalg.batch_matmul ins(%collapsed_43, %98 : tensor<4x16x64xf32>, tensor<4x64x64xf32>) outs(%99 : tensor<4x16x64xf32>) -> tensor<4x16x64xf32>
    %101 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1, %100 : tensor<4x16x64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %102 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%101 : tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %103 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%102 : tensor<4x16x64xf32>) outs(%37 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %104 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%103 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.divf %in, %cst_10 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %105 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%104 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_8 : f64 to f32
      %179 = arith.addf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x16x1xf32>
    %106 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%105 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.rsqrt %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %107 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%101, %106 : tensor<4x16x64xf32>, tensor<4x16x1xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %108 = linalg.generic {indexing_maps = [#map14, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg10, %107 : tensor<64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %109 = tensor.empty() : tensor<64x128xf32>
    %transposed_45 = linalg.transpose ins(%arg6 : tensor<128x64xf32>) outs(%109 : tensor<64x128xf32>) permutation = [1, 0] 
    %collapsed_46 = tensor.collapse_shape %108 [[0, 1], [2]] : tensor<4x16x64xf32> into tensor<64x64xf32>
    %110 = linalg.fill ins(%cst : f32) outs(%109 : tensor<64x128xf32>) -> tensor<64x128xf32>
    %111 = linalg.matmul ins(%collapsed_46, %transposed_45 : tensor<64x64xf32>, tensor<64x128xf32>) outs(%110 : tensor<64x128xf32>) -> tensor<64x128xf32>
    %expanded_47 = tensor.expand_shape %111 [[0, 1], [2]] output_shape [4, 16, 128] : tensor<64x128xf32> into tensor<4x16x128xf32>
    %112 = tensor.empty() : tensor<4x16x128xf32>
    %113 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_47 : tensor<4x16x128xf32>) outs(%112 : tensor<4x16x128xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.negf %in : f32
      %179 = math.exp %178 : f32
      %180 = arith.addf %179, %cst_1 : f32
      %181 = arith.divf %cst_1, %180 : f32
      linalg.yield %181 : f32
    } -> tensor<4x16x128xf32>
    %114 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_47, %113 : tensor<4x16x128xf32>, tensor<4x16x128xf32>) outs(%112 : tensor<4x16x128xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x128xf32>
    %transposed_48 = linalg.transpose ins(%arg7 : tensor<128x64xf32>) outs(%109 : tensor<64x128xf32>) permutation = [1, 0] 
    %115 = linalg.matmul ins(%collapsed_46, %transposed_48 : tensor<64x64xf32>, tensor<64x128xf32>) outs(%110 : tensor<64x128xf32>) -> tensor<64x128xf32>
    %expanded_49 = tensor.expand_shape %115 [[0, 1], [2]] output_shape [4, 16, 128] : tensor<64x128xf32> into tensor<4x16x128xf32>
    %116 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%114, %expanded_49 : tensor<4x16x128xf32>, tensor<4x16x128xf32>) outs(%112 : tensor<4x16x128xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x128xf32>
    %117 = tensor.empty() : tensor<128x64xf32>
    %transposed_50 = linalg.transpose ins(%arg8 : tensor<64x128xf32>) outs(%117 : tensor<128x64xf32>) permutation = [1, 0] 
    %collapsed_51 = tensor.collapse_shape %116 [[0, 1], [2]] : tensor<4x16x128xf32> into tensor<64x128xf32>
    %118 = linalg.matmul ins(%collapsed_51, %transposed_50 : tensor<64x128xf32>, tensor<128x64xf32>) outs(%45 : tensor<64x64xf32>) -> tensor<64x64xf32>
    %expanded_52 = tensor.expand_shape %118 [[0, 1], [2]] output_shape [4, 16, 64] : tensor<64x64xf32> into tensor<4x16x64xf32>
    %119 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%101, %expanded_52 : tensor<4x16x64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %120 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%119 : tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %121 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%120 : tensor<4x16x64xf32>) outs(%37 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %122 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%121 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.divf %in, %cst_10 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %123 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%122 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_8 : f64 to f32
      %179 = arith.addf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x16x1xf32>
    %124 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%123 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.rsqrt %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %125 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%119, %124 : tensor<4x16x64xf32>, tensor<4x16x1xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %126 = linalg.generic {indexing_maps = [#map14, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg18, %125 : tensor<64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %transposed_53 = linalg.transpose ins(%arg11 : tensor<64x64xf32>) outs(%44 : tensor<64x64xf32>) permutation = [1, 0] 
    %collapsed_54 = tensor.collapse_shape %126 [[0, 1], [2]] : tensor<4x16x64xf32> into tensor<64x64xf32>
    %127 = linalg.matmul ins(%collapsed_54, %transposed_53 : tensor<64x64xf32>, tensor<64x64xf32>) outs(%45 : tensor<64x64xf32>) -> tensor<64x64xf32>
    %expanded_55 = tensor.expand_shape %127 [[0, 1], [2, 3]] output_shape [4, 16, 8, 8] : tensor<64x64xf32> into tensor<4x16x8x8xf32>
    %transposed_56 = linalg.transpose ins(%expanded_55 : tensor<4x16x8x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) permutation = [0, 2, 1, 3] 
    %transposed_57 = linalg.transpose ins(%arg12 : tensor<16x64xf32>) outs(%48 : tensor<64x16xf32>) permutation = [1, 0] 
    %128 = linalg.matmul ins(%collapsed_54, %transposed_57 : tensor<64x64xf32>, tensor<64x16xf32>) outs(%49 : tensor<64x16xf32>) -> tensor<64x16xf32>
    %expanded_58 = tensor.expand_shape %128 [[0, 1], [2, 3]] output_shape [4, 16, 2, 8] : tensor<64x16xf32> into tensor<4x16x2x8xf32>
    %transposed_59 = linalg.transpose ins(%expanded_58 : tensor<4x16x2x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) permutation = [0, 2, 1, 3] 
    %transposed_60 = linalg.transpose ins(%arg13 : tensor<16x64xf32>) outs(%48 : tensor<64x16xf32>) permutation = [1, 0] 
    %129 = linalg.matmul ins(%collapsed_54, %transposed_60 : tensor<64x64xf32>, tensor<64x16xf32>) outs(%49 : tensor<64x16xf32>) -> tensor<64x16xf32>
    %expanded_61 = tensor.expand_shape %129 [[0, 1], [2, 3]] output_shape [4, 16, 2, 8] : tensor<64x16xf32> into tensor<4x16x2x8xf32>
    %transposed_62 = linalg.transpose ins(%expanded_61 : tensor<4x16x2x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) permutation = [0, 2, 1, 3] 
    %130 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_56, %expanded_25 : tensor<4x8x16x8xf32>, tensor<1x1x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x8xf32>
    %extracted_slice_63 = tensor.extract_slice %transposed_56[0, 0, 0, 0] [4, 8, 16, 4] [1, 1, 1, 1] : tensor<4x8x16x8xf32> to tensor<4x8x16x4xf32>
    %extracted_slice_64 = tensor.extract_slice %transposed_56[0, 0, 0, 4] [4, 8, 16, 4] [1, 1, 1, 1] : tensor<4x8x16x8xf32> to tensor<4x8x16x4xf32>
    %131 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_64 : tensor<4x8x16x4xf32>) outs(%54 : tensor<4x8x16x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.negf %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x4xf32>
    %concat_65 = tensor.concat dim(3) %131, %extracted_slice_63 : (tensor<4x8x16x4xf32>, tensor<4x8x16x4xf32>) -> tensor<4x8x16x8xf32>
    %132 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat_65, %expanded_26 : tensor<4x8x16x8xf32>, tensor<1x1x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x8xf32>
    %133 = linalg.generic {indexing_maps = [#map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%130, %132 : tensor<4x8x16x8xf32>, tensor<4x8x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x8xf32>
    %134 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_59, %expanded_25 : tensor<4x2x16x8xf32>, tensor<1x1x16x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x8xf32>
    %extracted_slice_66 = tensor.extract_slice %transposed_59[0, 0, 0, 0] [4, 2, 16, 4] [1, 1, 1, 1] : tensor<4x2x16x8xf32> to tensor<4x2x16x4xf32>
    %extracted_slice_67 = tensor.extract_slice %transposed_59[0, 0, 0, 4] [4, 2, 16, 4] [1, 1, 1, 1] : tensor<4x2x16x8xf32> to tensor<4x2x16x4xf32>
    %135 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%extracted_slice_67 : tensor<4x2x16x4xf32>) outs(%59 : tensor<4x2x16x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.negf %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x4xf32>
    %concat_68 = tensor.concat dim(3) %135, %extracted_slice_66 : (tensor<4x2x16x4xf32>, tensor<4x2x16x4xf32>) -> tensor<4x2x16x8xf32>
    %136 = linalg.generic {indexing_maps = [#map8, #map15, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%concat_68, %expanded_26 : tensor<4x2x16x8xf32>, tensor<1x1x16x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x8xf32>
    %137 = linalg.generic {indexing_maps = [#map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%134, %136 : tensor<4x2x16x8xf32>, tensor<4x2x16x8xf32>) outs(%51 : tensor<4x2x16x8xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x2x16x8xf32>
    %138 = linalg.generic {indexing_maps = [#map16, #map17], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%137 : tensor<4x2x16x8xf32>) outs(%63 : tensor<4x2x4x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x2x4x16x8xf32>
    %collapsed_69 = tensor.collapse_shape %138 [[0], [1, 2], [3], [4]] : tensor<4x2x4x16x8xf32> into tensor<4x8x16x8xf32>
    %139 = linalg.generic {indexing_maps = [#map16, #map17], iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel"]} ins(%transposed_62 : tensor<4x2x16x8xf32>) outs(%63 : tensor<4x2x4x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x2x4x16x8xf32>
    %140 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%133 : tensor<4x8x16x8xf32>) outs(%47 : tensor<4x8x16x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_6 : f64 to f32
      %179 = arith.mulf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x8x16x8xf32>
    %transposed_70 = linalg.transpose ins(%collapsed_69 : tensor<4x8x16x8xf32>) outs(%69 : tensor<4x8x8x16xf32>) permutation = [0, 1, 3, 2] 
    %141 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed_70 : tensor<4x8x8x16xf32>) outs(%69 : tensor<4x8x8x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_6 : f64 to f32
      %179 = arith.mulf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x8x8x16xf32>
    %collapsed_71 = tensor.collapse_shape %140 [[0, 1], [2], [3]] : tensor<4x8x16x8xf32> into tensor<32x16x8xf32>
    %collapsed_72 = tensor.collapse_shape %141 [[0, 1], [2], [3]] : tensor<4x8x8x16xf32> into tensor<32x8x16xf32>
    %142 = linalg.batch_matmul ins(%collapsed_71, %collapsed_72 : tensor<32x16x8xf32>, tensor<32x8x16xf32>) outs(%72 : tensor<32x16x16xf32>) -> tensor<32x16x16xf32>
    %expanded_73 = tensor.expand_shape %142 [[0, 1], [2], [3]] output_shape [4, 8, 16, 16] : tensor<32x16x16xf32> into tensor<4x8x16x16xf32>
    %143 = linalg.generic {indexing_maps = [#map8, #map18, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded_73, %67 : tensor<4x8x16x16xf32>, tensor<4x1x16x16xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %144:2 = linalg.generic {indexing_maps = [#map8, #map19, #map19], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%143 : tensor<4x8x16x16xf32>) outs(%79, %77 : tensor<4x8x16xf32>, tensor<4x8x16xi64>) {
    ^bb0(%in: f32, %out: f32, %out_92: i64):
      %178 = linalg.index 3 : index
      %179 = arith.index_cast %178 : index to i64
      %180 = arith.maximumf %in, %out : f32
      %181 = arith.cmpf ogt, %in, %out : f32
      %182 = arith.select %181, %179, %out_92 : i64
      linalg.yield %180, %182 : f32, i64
    } -> (tensor<4x8x16xf32>, tensor<4x8x16xi64>)
    %expanded_74 = tensor.expand_shape %144#0 [[0], [1], [2, 3]] output_shape [4, 8, 16, 1] : tensor<4x8x16xf32> into tensor<4x8x16x1xf32>
    %145 = linalg.generic {indexing_maps = [#map8, #map11, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%143, %expanded_74 : tensor<4x8x16x16xf32>, tensor<4x8x16x1xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.subf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %146 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%145 : tensor<4x8x16x16xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.exp %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %147 = linalg.generic {indexing_maps = [#map8, #map11], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%146 : tensor<4x8x16x16xf32>) outs(%84 : tensor<4x8x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x1xf32>
    %148 = linalg.generic {indexing_maps = [#map8, #map11, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%146, %147 : tensor<4x8x16x16xf32>, tensor<4x8x16x1xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.divf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %149 = linalg.generic {indexing_maps = [#map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%143 : tensor<4x8x16x16xf32>) outs(%87 : tensor<4x8x16x16xi1>) {
    ^bb0(%in: f32, %out: i1):
      %178 = arith.extf %in : f32 to f64
      %179 = arith.cmpf oeq, %178, %cst_7 : f64
      linalg.yield %179 : i1
    } -> tensor<4x8x16x16xi1>
    %150 = linalg.generic {indexing_maps = [#map8, #map11], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%149 : tensor<4x8x16x16xi1>) outs(%90 : tensor<4x8x16x1xi1>) {
    ^bb0(%in: i1, %out: i1):
      %178 = arith.andi %in, %out : i1
      linalg.yield %178 : i1
    } -> tensor<4x8x16x1xi1>
    %151 = linalg.generic {indexing_maps = [#map11, #map8, #map8, #map8], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%150, %cst_2, %148 : tensor<4x8x16x1xi1>, tensor<4x8x16x16xf32>, tensor<4x8x16x16xf32>) outs(%74 : tensor<4x8x16x16xf32>) {
    ^bb0(%in: i1, %in_92: f32, %in_93: f32, %out: f32):
      %178 = arith.select %in, %in_92, %in_93 : f32
      linalg.yield %178 : f32
    } -> tensor<4x8x16x16xf32>
    %collapsed_75 = tensor.collapse_shape %151 [[0, 1], [2], [3]] : tensor<4x8x16x16xf32> into tensor<32x16x16xf32>
    %collapsed_76 = tensor.collapse_shape %139 [[0, 1, 2], [3], [4]] : tensor<4x2x4x16x8xf32> into tensor<32x16x8xf32>
    %152 = linalg.batch_matmul ins(%collapsed_75, %collapsed_76 : tensor<32x16x16xf32>, tensor<32x16x8xf32>) outs(%94 : tensor<32x16x8xf32>) -> tensor<32x16x8xf32>
    %expanded_77 = tensor.expand_shape %152 [[0, 1], [2], [3]] output_shape [4, 8, 16, 8] : tensor<32x16x8xf32> into tensor<4x8x16x8xf32>
    %transposed_78 = linalg.transpose ins(%expanded_77 : tensor<4x8x16x8xf32>) outs(%96 : tensor<4x16x8x8xf32>) permutation = [0, 2, 1, 3] 
    %collapsed_79 = tensor.collapse_shape %transposed_78 [[0], [1], [2, 3]] : tensor<4x16x8x8xf32> into tensor<4x16x64xf32>
    %transposed_80 = linalg.transpose ins(%arg14 : tensor<64x64xf32>) outs(%44 : tensor<64x64xf32>) permutation = [1, 0] 
    %153 = linalg.generic {indexing_maps = [#map20, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%transposed_80 : tensor<64x64xf32>) outs(%97 : tensor<4x64x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      linalg.yield %in : f32
    } -> tensor<4x64x64xf32>
    %154 = linalg.batch_matmul ins(%collapsed_79, %153 : tensor<4x16x64xf32>, tensor<4x64x64xf32>) outs(%99 : tensor<4x16x64xf32>) -> tensor<4x16x64xf32>
    %155 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%119, %154 : tensor<4x16x64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %156 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%155 : tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %157 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%156 : tensor<4x16x64xf32>) outs(%37 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %158 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%157 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.divf %in, %cst_10 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %159 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%158 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_8 : f64 to f32
      %179 = arith.addf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x16x1xf32>
    %160 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%159 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.rsqrt %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %161 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%155, %160 : tensor<4x16x64xf32>, tensor<4x16x1xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %162 = linalg.generic {indexing_maps = [#map14, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg19, %161 : tensor<64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %transposed_81 = linalg.transpose ins(%arg15 : tensor<128x64xf32>) outs(%109 : tensor<64x128xf32>) permutation = [1, 0] 
    %collapsed_82 = tensor.collapse_shape %162 [[0, 1], [2]] : tensor<4x16x64xf32> into tensor<64x64xf32>
    %163 = linalg.matmul ins(%collapsed_82, %transposed_81 : tensor<64x64xf32>, tensor<64x128xf32>) outs(%110 : tensor<64x128xf32>) -> tensor<64x128xf32>
    %expanded_83 = tensor.expand_shape %163 [[0, 1], [2]] output_shape [4, 16, 128] : tensor<64x128xf32> into tensor<4x16x128xf32>
    %164 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_83 : tensor<4x16x128xf32>) outs(%112 : tensor<4x16x128xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.negf %in : f32
      %179 = math.exp %178 : f32
      %180 = arith.addf %179, %cst_1 : f32
      %181 = arith.divf %cst_1, %180 : f32
      linalg.yield %181 : f32
    } -> tensor<4x16x128xf32>
    %165 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%expanded_83, %164 : tensor<4x16x128xf32>, tensor<4x16x128xf32>) outs(%112 : tensor<4x16x128xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x128xf32>
    %transposed_84 = linalg.transpose ins(%arg16 : tensor<128x64xf32>) outs(%109 : tensor<64x128xf32>) permutation = [1, 0] 
    %166 = linalg.matmul ins(%collapsed_82, %transposed_84 : tensor<64x64xf32>, tensor<64x128xf32>) outs(%110 : tensor<64x128xf32>) -> tensor<64x128xf32>
    %expanded_85 = tensor.expand_shape %166 [[0, 1], [2]] output_shape [4, 16, 128] : tensor<64x128xf32> into tensor<4x16x128xf32>
    %167 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%165, %expanded_85 : tensor<4x16x128xf32>, tensor<4x16x128xf32>) outs(%112 : tensor<4x16x128xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x128xf32>
    %transposed_86 = linalg.transpose ins(%arg17 : tensor<64x128xf32>) outs(%117 : tensor<128x64xf32>) permutation = [1, 0] 
    %collapsed_87 = tensor.collapse_shape %167 [[0, 1], [2]] : tensor<4x16x128xf32> into tensor<64x128xf32>
    %168 = linalg.matmul ins(%collapsed_87, %transposed_86 : tensor<64x128xf32>, tensor<128x64xf32>) outs(%45 : tensor<64x64xf32>) -> tensor<64x64xf32>
    %expanded_88 = tensor.expand_shape %168 [[0, 1], [2]] output_shape [4, 16, 64] : tensor<64x64xf32> into tensor<4x16x64xf32>
    %169 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%155, %expanded_88 : tensor<4x16x64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.addf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %170 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%169 : tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.fpowi %in, %c2_i64 : f32, i64
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %171 = linalg.generic {indexing_maps = [#map1, #map13], iterator_types = ["parallel", "parallel", "reduction"]} ins(%170 : tensor<4x16x64xf32>) outs(%37 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.addf %in, %out : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %172 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%171 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.divf %in, %cst_10 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %173 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%172 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = arith.truncf %cst_8 : f64 to f32
      %179 = arith.addf %in, %178 : f32
      linalg.yield %179 : f32
    } -> tensor<4x16x1xf32>
    %174 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%173 : tensor<4x16x1xf32>) outs(%36 : tensor<4x16x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %178 = math.rsqrt %in : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x1xf32>
    %175 = linalg.generic {indexing_maps = [#map1, #map13, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%169, %174 : tensor<4x16x64xf32>, tensor<4x16x1xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %176 = linalg.generic {indexing_maps = [#map14, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg20, %175 : tensor<64xf32>, tensor<4x16x64xf32>) outs(%0 : tensor<4x16x64xf32>) {
    ^bb0(%in: f32, %in_92: f32, %out: f32):
      %178 = arith.mulf %in, %in_92 : f32
      linalg.yield %178 : f32
    } -> tensor<4x16x64xf32>
    %transposed_89 = linalg.transpose ins(%arg21 : tensor<128x64xf32>) outs(%109 : tensor<64x128xf32>) permutation = [1, 0] 
    %collapsed_90 = tensor.collapse_shape %176 [[0, 1], [2]] : tensor<4x16x64xf32> into tensor<64x64xf32>
    %177 = linalg.matmul ins(%collapsed_90, %transposed_89 : tensor<64x64xf32>, tensor<64x128xf32>) outs(%110 : tensor<64x128xf32>) -> tensor<64x128xf32>
    %expanded_91 = tensor.expand_shape %177 [[0, 1], [2]] output_shape [4, 16, 128] : tensor<64x128xf32> into tensor<4x16x128xf32>
    return %expanded_91 : tensor<4x16x128xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_4_torch.float32: "0x040000000000803FCDCCCC3D0AD7233C6F12833A"
    }
  }
#-}
