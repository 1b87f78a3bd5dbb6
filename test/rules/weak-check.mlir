// RUN: shard-run --check %s 2>&1 | FileCheck %s

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = arith.subf %x, %x : tensor<4xf32>
  %y = arith.divf %zero, %zero : tensor<4xf32>
  // CHECK: warning: 'result0' is NaN everywhere in both runs, which proves little [weak-check]
  // CHECK: note: fix: pass inputs that suit the program with --input
  return %y : tensor<4xf32>
}
