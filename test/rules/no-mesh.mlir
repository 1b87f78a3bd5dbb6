// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

func.func @main(%x: tensor<32x64xf32>,
                %y: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %sum = arith.addf %x, %y {shard.strategy = #shard.strategy<(2, 1), (2, 1)>}
      : tensor<32x64xf32>
  return %sum : tensor<32x64xf32>
}

// CHECK: error: the program is sharded here, but nothing says which devices exist [no-mesh]
// CHECK: note: its strategies and stages need at least 2 devices
// CHECK: note: fix: pass --devices=2 or a --plan with a mesh, or declare one: shard.mesh @mesh <d = 2>
