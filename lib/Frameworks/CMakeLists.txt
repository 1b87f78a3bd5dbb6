shardopt_library(ShardOptFrameworks SOURCES Frameworks.cpp
  LINK ShardOptMindSpore ShardOptStableHLO ShardOptTorch)
