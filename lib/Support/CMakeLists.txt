# Files and wording, for the layers that know no ops.
shardopt_library(ShardOptSupport NO_IR SOURCES Divisors.cpp Files.cpp Message.cpp MessageOptions.cpp
  Settings.cpp Wording.cpp ../Diagnostics/Rules.cpp
  UPSTREAM LLVMSupport)

shardopt_library(ShardOptFindings SOURCES Finding.cpp SourceFrames.cpp
  LINK ShardOptSupport UPSTREAM MLIRIR)
