// The pass takes any of its options alone.

// RUN: shard-opt %s --shard-plan=devices=8 | FileCheck %s
// RUN: shard-opt %s -p 'builtin.module(shard-plan{devices=8},canonicalize,shard-verify)' | FileCheck %s
// CHECK: shard.mesh @mesh <{{.*}} = 8>

// The suggested count holds the whole op, and not just its largest input.
// RUN: not shard-opt %s --verify 2>&1 | FileCheck %s --check-prefix=NEEDED
// NEEDED: fix: pass --devices=8

!t = tensor<8x8xf32>
func.func @main(%x: !t, %w: !t, %zero: !t) -> !t {
  %y = linalg.matmul {shard.strategy = #shard.strategy<(2, 1), (1, 4)>} ins(%x, %w : !t, !t)
      outs(%zero : !t) -> !t
  return %y : !t
}
