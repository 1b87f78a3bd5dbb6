// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  cf.br ^next
^next:
  return %x : tensor<8xf32>
}

// CHECK: error: function 'main' branches between blocks [unsupported]
// CHECK: note: fix: write its control flow with scf.if, scf.for or scf.while
