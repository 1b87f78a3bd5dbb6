// RUN: not shard-run %s 2>&1 | FileCheck %s

func.func @main(%x: tensor<4xf32>) -> f32 {
  %four = arith.constant 4 : index
  // CHECK: error: device 0 stopped: index 4 is outside dimension 0 (size 4) [device-failed]
  %y = tensor.extract %x[%four] : tensor<4xf32>
  return %y : f32
}
