// An op that writes a diagonal keeps the rest of its output.

// RUN: shard-run %s --check -O0
// RUN: shard-run %s --check -O2

shard.mesh @mesh <d = 2>
func.func @main(%v: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [d]>}, %m: tensor<4x4xf32>)
    -> tensor<4x4xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>],
                       iterator_types = ["parallel"]}
      ins(%v : tensor<4xf32>) outs(%m : tensor<4x4xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<4x4xf32>
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %old = tensor.extract %m[%one, %two] : tensor<4x4xf32>
  %new = tensor.extract %r[%one, %two] : tensor<4x4xf32>
  %isKept = arith.cmpf oeq, %old, %new : f32
  cf.assert %isKept, "an element off the diagonal changed"
  return %r : tensor<4x4xf32>
}
