// RUN: not shard-run %s 2>&1 | FileCheck %s

// CHECK: error: the arguments and their parts take {{.*}}, and this machine has {{.*}} [cannot-run]
// CHECK: note: fix: run the same model with smaller sizes
func.func @main(%x: tensor<65536x65536x65536xf32>) {
  return
}
