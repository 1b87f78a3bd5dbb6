// A client of the C API's checkpoint commands, which checkpoint.test runs.

#include "shardopt-c/Checkpoint.h"

#include <stdio.h>

static void show(const char *title, ShardOptResult *result) {
  printf("%s: %s\n", title, shardOptResultSucceeded(result) ? "succeeded" : "failed");
  const ShardOptDiagnostic *diagnostic;
  for (size_t index = 0; (diagnostic = shardOptResultGetDiagnostic(result, index)); ++index)
    printf("rule %s\n", shardOptDiagnosticGetRule(diagnostic));
  puts(shardOptResultGetOutput(result, NULL));
  shardOptResultDestroy(result);
}

static bool report(uint64_t done, uint64_t total, void *goesOn) {
  printf("%llu of %llu bytes\n", (unsigned long long)done, (unsigned long long)total);
  return *(bool *)goesOn;
}

int main(void) {
  show("no layout", shardOptCheckCheckpoint("ckpt", NULL, NULL, NULL));
  show("no path", shardOptCheckCheckpoint(NULL, NULL, NULL, NULL));

  ShardOptOptions *options = shardOptOptionsCreate();
  shardOptOptionsSet(options, "from", "plan.yaml");
  show("check", shardOptCheckCheckpoint("ckpt", options, NULL, NULL));
  bool goesOn = false;
  show("cancelled", shardOptReshardCheckpoint("ckpt", "cancelled", options, report, &goesOn));
  goesOn = true;
  show("reshard", shardOptReshardCheckpoint("ckpt", "out", options, report, &goesOn));

  shardOptOptionsSet(options, "overwrite", NULL);
  show("option of reshard", shardOptCheckCheckpoint("ckpt", options, NULL, NULL));
  shardOptOptionsDestroy(options);
  return 0;
}
