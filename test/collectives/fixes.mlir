// The fixes for ops that JAX does not emit; test/python/test_jax_fixes.py has the others. The program
// below has every fix applied. Each run takes one back, and is offered just that fix.

// RUN: shard-opt %s --verify --werror -o %t
// RUN: shard-run %s > %t.split
// RUN: shard-run %S/Inputs/unsplit.mlir | diff - %t.split

// DEFINE: %{offers} = not shard-opt --verify --werror 2>&1 | FileCheck %s --check-prefix

// RUN: sed 's/= shard.all_to_all.*/= shard.all_slice %%rows dim 1 over(#tp) : !rows -> tensor<1x1xi32>/; s/!columns = .*/!columns = tensor<1x1xi32>/; s/, shard.global_type = !whole//' %s | %{offers} CUT
// CUT: fix: use an all-to-all to move the split, or name another axis

// RUN: sed 's/all_slice %%total/all_slice %%share/' %s | %{offers} PENDING
// PENDING: fix: all-reduce the value over tp first

// RUN: sed 's/from 0 tag 1/from 0 tag 7/' %s | %{offers} WAIT
// WAIT: fix: send each message before its sender waits, with the tag that is expected

// RUN: sed '/to 1 tag 1/p' %s | %{offers} LEFT
// LEFT: fix: receive it with the same tag, or remove the send

// RUN: sed 's/tag [12] :/tag 0 :/' %s | %{offers} TYPE
// TYPE: fix: send and receive in the same order, or give each message its own tag

// RUN: sed '/%%[cd] = shard/{s/%%share/%%x/; s/%%twice/%%share/; s/%%x/%%twice/}' %s | %{offers} SWAP
// SWAP: fix: issue them in one order on all devices

// RUN: sed 's/global_type = !whole/global_type = tensor<2x4xi32>/' %s | %{offers} SHAPE
// SHAPE: fix: correct its type, its shard.layout or its shard.global_type

#tp = #shard.axes<@mesh, [tp]>
#columns = #shard.layout<@mesh, [_, tp]>
#split = #shard.layout<@mesh, [tp]>
!whole = tensor<2x2xi32>
!rows = tensor<1x2xi32>
!columns = tensor<2x1xi32>
!one = tensor<1xi32>
!two = tensor<2xi32>

shard.mesh @mesh <tp = 2>

func.func @main() -> (!columns {shard.layout = #columns, shard.global_type = !whole},
                      !one {shard.layout = #split, shard.global_type = !two},
                      !two {shard.layout = #split, shard.global_type = tensor<4xi32>})
    attributes {shard.per_device} {
  %whole = arith.constant dense<[[1, 2], [3, 4]]> : !whole
  %rows = shard.all_slice %whole dim 0 over(#tp) : !whole -> !rows
  %columns = shard.all_to_all %rows split 1 concat 0 over(#tp) : !rows -> !columns

  %zero = arith.constant dense<0> : !two
  %share = linalg.reduce {arith.addi} ins(%rows : !rows) outs(%zero : !two) dimensions = [0]
  %total = shard.all_reduce<sum> %share over(#tp) : !two
  %part = shard.all_slice %total dim 0 over(#tp) : !two -> !one

  %twice = arith.addi %share, %share : !two
  %rank = shard.axis_index(#tp) : index
  %last = scf.index_switch %rank -> !two
  case 0 {
    %a = shard.all_reduce<sum> %share over(#tp) : !two
    %b = shard.all_reduce<sum> %twice over(#tp) : !two
    shard.send %whole over(#tp) to 1 tag 2 : !whole
    shard.send %b over(#tp) to 1 tag 1 : !two
    scf.yield %a : !two
  }
  default {
    %c = shard.all_reduce<sum> %share over(#tp) : !two
    %d = shard.all_reduce<sum> %twice over(#tp) : !two
    %sent = shard.recv over(#tp) from 0 tag 1 : !two
    %rest = shard.recv over(#tp) from 0 tag 2 : !whole
    scf.yield %sent : !two
  }
  return %columns, %part, %last : !columns, !one, !two
}
