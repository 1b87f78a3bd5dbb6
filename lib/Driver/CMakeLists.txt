shardopt_library(ShardOptDriver LINK ShardOptFrameworks ShardOptSearch ShardOptReaders ShardOptStableHLOBackend
  UPSTREAM MLIRBytecodeWriter MLIRComplexDialect MLIRControlFlowDialect MLIRFuncInlinerExtension
           MLIRIndexDialect MLIRMathDialect MLIRMLProgramDialect MLIRParser MLIRPass)
