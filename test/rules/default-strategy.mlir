// RUN: not shard-opt --verify --target=mindspore %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix --target=mindspore %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <dp = 16, mp = 8>

func.func @main(%x: tensor<32x64xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>},
                %y: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %sum = arith.addf %x, %y : tensor<32x64xf32>
  return %sum : tensor<32x64xf32>
}

// CHECK: error: arith.addf has no strategy, so some releases of MindSpore give it (128, 1), (128, 1): that splits dimension 0 (size 32) 128 ways, and 32 is not divisible by 128 [default-strategy]
// CHECK: note: '%x' arrives split 16 ways over dp on dimension 0, as annotated here
// CHECK: note: fix: shard.strategy = #shard.strategy<(16, 1), (16, 1)> needs no communication
