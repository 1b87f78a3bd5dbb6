// RUN: shard-opt %s --verify 2>&1 >/dev/null | FileCheck %s

shard.mesh @mesh <dp = 4>

// CHECK: warning: the result of math.exp is resharded for the constraint from [dp, _] to [_, dp], which makes each device send 1.5 MiB where 0 B would do [costly-reshard]
// CHECK: fix: the layout [dp, _] on the constraint saves 1.5 MiB per device
func.func @main(%x: tensor<1024x1024xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>})
    -> (tensor<1024x1024xf32> {shard.layout = #shard.layout<@mesh, [dp, _]>}) {
  %y = math.exp %x : tensor<1024x1024xf32>
  %z = shard.constraint %y : tensor<1024x1024xf32> to #shard.layout<@mesh, [_, dp]>
  return %z : tensor<1024x1024xf32>
}
