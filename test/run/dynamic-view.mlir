// A view whose rows have a dynamic length keeps the strides of its source.

// RUN: shard-run %s --check -O0
// RUN: shard-run %s --check -O2

shard.mesh @mesh <d = 2>

func.func private @corner(%x: tensor<4x?xf32>) -> f32 {
  %one = arith.constant 1 : index
  %e = tensor.extract %x[%one, %one] : tensor<4x?xf32>
  return %e : f32
}

func.func @main(%x: tensor<4x8xf32> {shard.layout = #shard.layout<@mesh, [d, _]>})
    -> tensor<4x?xf32> {
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %view = tensor.extract_slice %x[0, 0] [4, %three] [1, 1] : tensor<4x8xf32> to tensor<4x?xf32>
  %whole = shard.reshard %view : tensor<4x?xf32> to #shard.layout<@mesh, [_, _]>
  %got = func.call @corner(%whole) : (tensor<4x?xf32>) -> f32
  %wanted = tensor.extract %x[%one, %one] : tensor<4x8xf32>
  %isSame = arith.cmpf oeq, %got, %wanted : f32
  cf.assert %isSame, "the view was read as if it had no gaps"
  return %view : tensor<4x?xf32>
}
