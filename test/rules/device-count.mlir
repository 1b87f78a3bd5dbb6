// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <dp = 4, mp = 2>

func.func @main(%x: tensor<32x64xf32>,
                %y: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %sum = arith.addf %x, %y {shard.strategy = #shard.strategy<(8, 2), (8, 2)>}
      : tensor<32x64xf32>
  return %sum : tensor<32x64xf32>
}

// CHECK: error: arith.addf is split over 8 x 2 = 16 devices, but the mesh has 8 devices [device-count]
// CHECK: note: fix: shard.strategy = #shard.strategy<(8, 1), (8, 1)> needs no communication and keeps all 8 devices busy
