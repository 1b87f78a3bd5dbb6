// RUN: shard-run %s -o %t.npy
// RUN: shard-run %s --input=x=%t.npy 2>&1 | FileCheck %s

// CHECK: warning: no --input has bias, so random values stand in [seeded-input]
func.func @main(%x: tensor<4xf32> {shard.name = "x"}, %b: tensor<4xf32> {shard.name = "bias"})
    -> tensor<4xf32> {
  %y = arith.addf %x, %b : tensor<4xf32>
  return %y : tensor<4xf32>
}
