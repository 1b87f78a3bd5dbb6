// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <dp = 4, mp = 2>

func.func @main(%x: tensor<32x64xf32>,
                %y: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %sum = arith.addf %x, %y {shard.strategy = #shard.strategy<(4, 2), (1, 2)>}
      : tensor<32x64xf32>
  return %sum : tensor<32x64xf32>
}

// CHECK: error: arith.addf has inputs that disagree about dimension 0: input 0 splits it 4 ways and input 1 splits it 1 way [strategy-mismatch]
// CHECK: note: fix: shard.strategy = #shard.strategy<(4, 2), (4, 2)> needs no communication and keeps all 8 devices busy
