// Usage: capi-process FILE [OPTION VALUE]...  The command's job, done through the C API.

#include "shardopt-c/ShardOpt.h"

#include <stdio.h>

static void writeToFile(const char *data, size_t size, void *file) { fwrite(data, 1, size, file); }

int main(int argc, char **argv) {
  ShardOptOptions *options = shardOptOptionsCreate();
  for (int index = 2; index + 1 < argc; index += 2)
    shardOptOptionsSet(options, argv[index], argv[index + 1]);
  ShardOptResult *result = shardOptProcessFile(argv[1], options);
  const ShardOptDiagnostic *diagnostic;
  for (size_t index = 0; (diagnostic = shardOptResultGetDiagnostic(result, index)); ++index)
    shardOptPrintDiagnostics(&diagnostic, 1, ShardOptJSON, writeToFile, stderr);
  fputs(shardOptResultGetOutput(result, NULL), stdout);
  int status = shardOptResultSucceeded(result) ? 0 : 1;
  shardOptResultDestroy(result);
  shardOptOptionsDestroy(options);
  return status;
}
