// RUN: shard-opt --verify %s -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 2, mp = 4>

func.func @main(%w: tensor<?x32xf32>
    {shard.name = "proj.weight", shard.layout = #shard.layout<@mesh, [dp, mp]>}) {
  return
}

// CHECK: warning: 'proj.weight' splits a dynamic dimension 2 ways; whether 2 divides it is known only at run time [unchecked]
