// RUN: shard-opt %s --split-input-file --verify --verify-diagnostics -o %t

// expected-error @+1 {{names the mesh @absent, which the module does not declare [no-mesh]}}
func.func @no_mesh(%x: tensor<4xf32> {shard.layout = #shard.layout<@absent, [tp]>})
    attributes {shard.per_device} {
  return
}

// -----

shard.mesh @mesh <tp = 2>

func.func @not_marked(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{is for per-device code, but this program is global [unsupported]}}
  %y = shard.all_reduce<sum> %x over(#shard.axes<@mesh, [tp]>) : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

shard.mesh @mesh <tp = 2>

// expected-error @+2 {{[rank-mismatch]}}
// expected-error @+1 {{[unknown-axis]}}
func.func @layout(%x: tensor<4xf32> {shard.layout = #shard.layout<@mesh, [q, tp]>})
    attributes {shard.per_device} {
  return
}

func.func @endless(%x: tensor<4xf32>) attributes {shard.per_device} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %many = arith.constant 4611686018427387904 : index
  // expected-warning @+1 {{too many collectives and messages to check their order [unchecked]}}
  scf.for %i = %c0 to %many step %c1 {
    shard.send %x over(#shard.axes<@mesh, [tp]>) to 0 tag 0 : tensor<4xf32>
  }
  return
}
