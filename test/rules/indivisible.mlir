// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <dp = 16, mp = 8>

func.func @main(%x: tensor<32x64xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>},
                %y: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %sum = arith.addf %x, %y {shard.strategy = #shard.strategy<(128, 1), (128, 1)>}
      : tensor<32x64xf32>
  return %sum : tensor<32x64xf32>
}

// CHECK: error: arith.addf splits dimension 0 (size 32) 128 ways, and 32 is not divisible by 128 [indivisible]
// CHECK: note: '%x' arrives split 16 ways over dp on dimension 0, as annotated here
// CHECK: note: on 128 devices, dimension 0 can be split 1, 2, 4, 8, 16 or 32 ways
// CHECK: note: fix: shard.strategy = #shard.strategy<(16, 1), (16, 1)> needs no communication
