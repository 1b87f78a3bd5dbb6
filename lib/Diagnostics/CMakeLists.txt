shardopt_library(ShardOptMessages NO_IR SOURCES Message.cpp Rules.cpp LINK ShardOptSupport)
shardopt_library(ShardOptFindings SOURCES Finding.cpp SourceFrames.cpp
  LINK ShardOptMessages UPSTREAM MLIRIR)
