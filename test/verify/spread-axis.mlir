// One axis may spread over two dimensions of a reshape, unless it cuts what an op needs together.

// RUN: shard-opt --lower --verify-diagnostics --split-input-file %s | FileCheck %s
// CHECK-NOT: {{shard.(all_gather|all_to_all|exchange|permute)}}

shard.mesh @mesh <dp = 4>
func.func @main(%x: tensor<8xf32> {shard.layout = #shard.layout<@mesh, [dp]>}) -> tensor<2x4xf32> {
  %v = tensor.expand_shape %x [[0, 1]] output_shape [2, 4] : tensor<8xf32> into tensor<2x4xf32>
  // CHECK: math.exp {{.*}} tensor<1x2xf32>
  %y = math.exp %v : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

// Each of 2 KV heads has 4 query heads, and a device gets 2 of them.
shard.mesh @mesh <tp = 4>
func.func @main(%q: tensor<64xf32> {shard.layout = #shard.layout<@mesh, [tp]>}) -> tensor<2x4xf32> {
  %v = tensor.expand_shape %q [[0, 1, 2]] output_shape [2, 4, 8]
      : tensor<64xf32> into tensor<2x4x8xf32>
  %zero = arith.constant dense<0.0> : tensor<2x4xf32>
  // CHECK: linalg.reduce {{.*}} tensor<1x2x8xf32>
  %y = linalg.reduce { arith.addf } ins(%v : tensor<2x4x8xf32>) outs(%zero : tensor<2x4xf32>)
      dimensions = [2]
  return %y : tensor<2x4xf32>
}

// -----

// Half of a head is not enough for its score.
shard.mesh @mesh <tp = 4>
// expected-note @+1 {{arrives split 4 ways}}
func.func @main(%k: tensor<16xf32> {shard.layout = #shard.layout<@mesh, [tp]>}) -> tensor<2xf32> {
  // expected-error @+3 {{a device would hold 4 elements, or 0.5 groups}}
  // expected-note @+2 {{tp can have size 1 or 2 here}}
  // expected-note @+1 {{fix: the layout [tp:(1)2]}}
  %v = tensor.expand_shape %k [[0, 1]] output_shape [2, 8] : tensor<16xf32> into tensor<2x8xf32>
  %squares = arith.mulf %v, %v : tensor<2x8xf32>
  %zero = arith.constant dense<0.0> : tensor<2xf32>
  %y = linalg.reduce { arith.addf } ins(%squares : tensor<2x8xf32>) outs(%zero : tensor<2xf32>)
      dimensions = [1]
  return %y : tensor<2xf32>
}

// -----

// Nor does half of a value head suit a product for each head.
shard.mesh @mesh <tp = 4>
// expected-note @+1 {{arrives split 4 ways}}
func.func @main(%v: tensor<4x16xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>},
                %p: tensor<2x4x4xf32>, %zero: tensor<2x4x8xf32>) -> tensor<2x4x8xf32> {
  // expected-error @+3 {{or 0.5 groups}}
  // expected-note @+2 {{tp can have size 1 or 2 here}}
  // expected-note @+1 {{fix: the layout [_, tp:(1)2]}}
  %heads = tensor.expand_shape %v [[0], [1, 2]] output_shape [4, 2, 8]
      : tensor<4x16xf32> into tensor<4x2x8xf32>
  %y = linalg.contract indexing_maps = [affine_map<(h, q, k, d) -> (h, q, k)>,
                                        affine_map<(h, q, k, d) -> (k, h, d)>,
                                        affine_map<(h, q, k, d) -> (h, q, d)>]
      ins(%p, %heads : tensor<2x4x4xf32>, tensor<4x2x8xf32>)
      outs(%zero : tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  return %y : tensor<2x4x8xf32>
}
