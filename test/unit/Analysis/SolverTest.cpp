// The solver on programs whose best layouts can be found by hand.

#include "Analysis/Program.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace shardopt {
namespace {

/// z = tanh(x @ w) @ v, on the mesh <dp = 2, tp = 4>. An empty layout is left to the solver.
struct Perceptron {
  int64_t rows, width, hidden;
  StringRef x, w = {}, v = {}, z = {};
};

class Solver : public testing::Test {
protected:
  Solver() {
    context.loadDialect<ShardDialect, arith::ArithDialect, func::FuncDialect, linalg::LinalgDialect,
                        math::MathDialect>();
  }

  void solve(const Perceptron &net) {
    auto annotate = [](StringRef layout) {
      return layout.empty() ? "" : "{shard.layout = #shard.layout<@mesh, " + layout.str() + ">}";
    };
    std::string text = llvm::formatv(R"(
      !x = tensor<{0}x{1}xf32>
      !w = tensor<{1}x{2}xf32>
      !h = tensor<{0}x{2}xf32>
      !v = tensor<{2}x{1}xf32>
      shard.mesh @mesh <dp = 2, tp = 4>
      func.func @main(%x: !x {3}, %w: !w {4}, %v: !v {5}) -> (!x {6}) {{
        %h0 = arith.constant dense<0.0> : !h
        %z0 = arith.constant dense<0.0> : !x
        %y = linalg.matmul ins(%x, %w : !x, !w) outs(%h0 : !h) -> !h
        %a = math.tanh %y : !h
        %z = linalg.matmul ins(%a, %v : !h, !v) outs(%z0 : !x) -> !x
        return %z : !x
      })",
                                     net.rows, net.width, net.hidden, annotate(net.x),
                                     annotate(net.w), annotate(net.v), annotate(net.z));
    program.reset();
    module = parseSourceString<ModuleOp>(text, &context);
    ASSERT_TRUE(module);
    FindingList findings;
    program = Program::analyze(*module->getOps<func::FuncOp>().begin(), findings);
    ASSERT_TRUE(program && !findings.hasErrors());
  }

  enum Place : uint8_t { X, W, V, FirstProduct = 5, Tanh, SecondProduct };

  /// An operand or result of a node; see `FactorRule::getTensor`.
  std::string getLayout(Place node, unsigned tensor) {
    return getSpec(program->getPlacement().getLayout(node, tensor), program->getDevices().mesh)
        .str();
  }
  std::string getResult(Place node) {
    return getLayout(node, program->getGraph().node(node).operands.size());
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
  std::unique_ptr<Program> program;
};

TEST_F(Solver, SpreadsABatchForwards) {
  solve({.rows = 64, .width = 32, .hidden = 32, .x = "[dp, _]"});
  EXPECT_EQ(getResult(SecondProduct), "[dp, _]");
  EXPECT_EQ(getResult(W), "[_, _]");
}

TEST_F(Solver, SpreadsAResultBackwards) {
  solve({.rows = 64, .width = 32, .hidden = 32, .x = {}, .z = "[dp, _]"});
  EXPECT_EQ(getResult(X), "[dp, _]");
}

TEST_F(Solver, FollowsColumnsWithRows) {
  solve({.rows = 64, .width = 32, .hidden = 128, .x = "[dp, _]", .w = "[_, tp]"});
  EXPECT_EQ(getResult(Tanh), "[dp, tp]");
  EXPECT_EQ(getResult(V), "[tp, _]");
  EXPECT_EQ(getResult(SecondProduct), "[dp, _], partial = sum(tp)");
}

TEST_F(Solver, EndsASumBeforeANonlinearOp) {
  solve({.rows = 64, .width = 128, .hidden = 32, .x = "[_, tp]", .w = "[tp, _]"});
  EXPECT_EQ(getResult(FirstProduct), "[_, _], partial = sum(tp)");
  EXPECT_FALSE(program->getPlacement().getLayout(Tanh, 0).isPartial());
}

TEST_F(Solver, MovesTheSmallerOfTwoThatClash) {
  solve({.rows = 8192, .width = 64, .hidden = 64, .x = "[tp, _]", .w = "[_, tp]"});
  EXPECT_EQ(getLayout(FirstProduct, 0), "[tp, _]");
  EXPECT_EQ(getLayout(FirstProduct, 1), "[_, _]");
  solve({.rows = 8, .width = 64, .hidden = 8192, .x = "[tp, _]", .w = "[_, tp]"});
  EXPECT_EQ(getLayout(FirstProduct, 0), "[_, _]");
  EXPECT_EQ(getLayout(FirstProduct, 1), "[_, tp]");
}

TEST_F(Solver, KeepsAnnotationsAndEndsWhereNoSingleChangePays) {
  static constexpr StringLiteral kLayouts[] = {"[_, _]", "[dp, _]", "[_, tp]", "[tp, dp]"};
  for (StringRef x : kLayouts) {
    for (StringRef w : kLayouts) {
      for (StringRef v : kLayouts) {
        SCOPED_TRACE((x + " " + w + " " + v).str());
        solve({.rows = 64, .width = 32, .hidden = 256, .x = x, .w = w, .v = v});
        EXPECT_EQ(getResult(X) + getResult(W) + getResult(V), (x + w + v).str());
        for (Place node : {FirstProduct, Tanh, SecondProduct})
          for (auto [extra, layout] :
               program->getPlacement().listAlternatives(program->getGraph().node(node).results[0]))
            EXPECT_GE(extra, -1e-6);
      }
    }
  }
}

} // namespace
} // namespace shardopt
