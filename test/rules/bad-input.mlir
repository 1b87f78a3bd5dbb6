// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.exp %x {shard.stages = 0} : tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK: error: unknown attribute 'shard.stages'; the nearest is 'shard.stage' [bad-input]
