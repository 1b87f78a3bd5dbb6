// No annotation is passed over in silence.

// RUN: shard-opt --verify --verify-diagnostics --split-input-file --allow-unregistered-dialect %s
// RUN: shard-opt --lower --verify-diagnostics --split-input-file --allow-unregistered-dialect %s \
// RUN:   | FileCheck %s

shard.mesh @mesh <tp = 4>
// expected-error @+3 {{6 is not divisible by 4}}
// expected-note @+2 {{can be split 1 or 2 ways}}
// expected-note @+1 {{fix:}}
ml_program.func @main(%x: tensor<6xf32> {shard.layout = #shard.layout<@mesh, [tp]>}) {
  ml_program.return
}

// -----

// CHECK:      ml_program.func @main({{.*}}: tensor<2xf32>
// CHECK-NEXT:   arith.negf {{.*}} tensor<2xf32>
// CHECK-NEXT:   ml_program.return
shard.mesh @mesh <tp = 4>
ml_program.func @main(%x: tensor<8xf32> {shard.layout = #shard.layout<@mesh, [tp]>})
    -> tensor<8xf32> {
  %y = arith.negf %x : tensor<8xf32>
  ml_program.return %y : tensor<8xf32>
}

// -----

shard.mesh @mesh <tp = 4>
// expected-error @+2 {{util.func is not a function that can be read, so its annotations are lost}}
// expected-note @+1 {{fix: write the code in a func.func}}
"util.func"() <{arg_attrs = [{shard.layout = #shard.layout<@mesh, [tp]>}], sym_name = "main"}> ({
^bb0(%x: tensor<6xf32>):
  "util.return"(%x) : (tensor<6xf32>) -> ()
}) : () -> ()

// -----

shard.mesh @mesh <tp = 4>
// expected-warning @+2 {{util.func is not a function that can be read, and was not checked}}
// expected-note @+1 {{fix:}}
"util.func"() ({
^bb0(%x: tensor<6xf32>):
  "util.return"(%x) : (tensor<6xf32>) -> ()
}) {sym_name = "main"} : () -> ()

// -----

shard.mesh @mesh <tp = 4>
// expected-warning @+2 {{the body of scf.execute_region is not analysed [unchecked]}}
// expected-note @+1 {{fix:}}
func.func private @layer(%x: tensor<6xf32> {shard.layout = #shard.layout<@mesh, [tp]>}) {
  return
}
func.func @main(%x: tensor<6xf32>) {
  // expected-warning @+2 {{has no sharding rule}}
  // expected-note @+1 {{repeat its work}}
  scf.execute_region {
    func.call @layer(%x) : (tensor<6xf32>) -> ()
    scf.yield
  }
  return
}

// -----

shard.mesh @mesh <tp = 4>
// expected-warning @+2 {{shard.strategy has no meaning on an argument or a result}}
// expected-note @+1 {{fix:}}
func.func @main(%x: tensor<6xf32> {shard.strategy = #shard.strategy<(4)>}) -> tensor<6xf32> {
  // expected-warning @+2 {{shard.layout has no meaning on func.return}}
  // expected-note @+1 {{fix:}}
  return {shard.layout = #shard.layout<@mesh, [tp]>} %x : tensor<6xf32>
}

// -----

shard.mesh @mesh <tp = 4>
// expected-error @+2 {{'%x' has a layout, which needs a ranked tensor and not memref<6x8xf32>}}
// expected-note @+1 {{fix: run this on tensors, before bufferization}}
func.func @main(%x: memref<6x8xf32> {shard.layout = #shard.layout<@mesh, [_, tp]>}) {
  return
}

// -----

shard.mesh @mesh <tp = 4>
// expected-warning @+2 {{the annotation under the name 'my.layout' was not checked}}
// expected-note @+1 {{fix: name it shard.layout}}
func.func @main(%x: tensor<6xf32> {my.layout = #shard.layout<@mesh, [tp]>}) {
  return
}

// -----

shard.mesh @mesh <tp = 4>
// expected-warning @+2 {{a layout in a tensor's type is not read}}
// expected-note @+1 {{fix: move it}}
func.func @main(%x: tensor<6xf32, #shard.layout<@mesh, [tp]>>) {
  return
}

// -----

shard.mesh @mesh <tp = 4>
module @inner {
  // expected-error @+2 {{the mesh @mesh, which the module does not declare}}
  // expected-note @+1 {{fix: declare it in this inner module, which does not see}}
  func.func @main(%x: tensor<8xf32> {shard.layout = #shard.layout<@mesh, [tp]>}) {
    return
  }
}
