// Streams random layouts in chunks far smaller than the tensors, so that chunks end everywhere.

#include "Checkpoint/Transfer.h"

#include "llvm/Support/FileSystem.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

using namespace llvm;
using namespace shardopt;
using namespace shardopt::checkpoint;

namespace {

/// The slice of a tensor whose element number i is i + 1, found one element at a time.
std::vector<int32_t> getElements(const Slice &slice, ArrayRef<int64_t> shape) {
  std::vector<int32_t> elements(*countElements(slice.shape));
  for (auto [position, element] : enumerate(elements)) {
    int64_t rest = static_cast<int64_t>(position), global = 0, stride = 1;
    bool isHeld = true;
    for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
      int64_t local = rest % slice.shape[dim];
      rest /= slice.shape[dim];
      const Run *run = find_if(slice.runs[dim], [&](const Run &each) {
        return each.localBegin <= local && local < each.localBegin + each.length;
      });
      isHeld &= run != slice.runs[dim].end();
      global += isHeld ? (run->globalBegin + local - run->localBegin) * stride : 0;
    }
    element = isHeld ? static_cast<int32_t>(global + 1) : 0;
  }
  return elements;
}

MutableArrayRef<char> asBytes(std::vector<int32_t> &elements) {
  return {reinterpret_cast<char *>(elements.data()), elements.size() * sizeof(int32_t)};
}

struct RandomTransfer {
  explicit RandomTransfer(unsigned seed) : random(seed) {
    EXPECT_FALSE(sys::fs::createUniqueDirectory("transfer", folder));
    transfer.type = cantFail(ElementType::get("I32", 1, 4));
    const TensorShape shapes[] = {{180}, {36, 7}, {5, 36}, {6, 4, 18}, {3, 12, 2, 5}};
    transfer.shape = shapes[random() % std::size(shapes)];
    writer = cantFail(File::create(joinPath(folder, "data"), 1 << 20));
    reader = cantFail(File::open(joinPath(folder, "data")));
  }
  ~RandomTransfer() { (void)sys::fs::remove_directories(folder); }

  Distribution chooseDistribution() {
    const char *dims[] = {"_",
                          "_",
                          "a",
                          "b",
                          "(b, a)",
                          "(segments(2), b)",
                          "(a, pad())",
                          "(b, pad(5))",
                          "(segments(4|1|1), a)",
                          "(a, segments(2), b)"};
    Distribution result = {std::make_shared<Mesh>(cantFail(Mesh::create({{"a", 2}, {"b", 3}})))};
    do {
      result.spec.dims.clear();
      for (size_t dim = 0; dim < transfer.shape.size(); ++dim) {
        StringRef text = dims[random() % std::size(dims)];
        result.spec.dims.push_back(cantFail(parseDimSpec(text)));
      }
    } while (!result.resolve(transfer.shape).empty());
    return result;
  }

  /// Each slice lies in two extents, as a large tensor of a .ckpt does.
  std::vector<SliceCopies> store(bool withData) {
    Distribution distribution = chooseDistribution();
    std::vector<SliceCopies> slices(distribution.countSlices());
    for (int64_t rank = 0; rank < 6; ++rank) {
      int64_t index = distribution.getSliceIndex(rank);
      slices[index].slice = distribution.getSlice(transfer.shape, index);
      std::vector<int32_t> elements = getElements(slices[index].slice, transfer.shape);
      uint64_t size = asBytes(elements).size(), first = random() % size;
      StoredTensor &tensor = tensors.emplace_back();
      tensor.extents = {{end, first}, {end + first + 3, size - first}};
      end += size + 3;
      if (withData)
        cantFail(tensor.write(*writer, 0, asBytes(elements)));
      slices[index].copies.push_back({rank, withData ? reader.get() : writer.get(), &tensor});
    }
    return slices;
  }

  void run() { cantFail(runTransfers({&transfer}, 2, nullptr, uint64_t{16} << random() % 6)); }

  void check();

  std::mt19937 random;
  SmallString<128> folder;
  std::unique_ptr<File> writer, reader;
  uint64_t end = 0;
  std::deque<StoredTensor> tensors;
  Transfer transfer;
};

TEST(Transfer, RefusesToCutAByte) {
  Transfer transfer;
  transfer.type = cantFail(ElementType::get("F4", 12, 6));
  transfer.shape = {2, 6};
  transfer.targets.push_back({{{1, 6}, {{{1, 0, 1}}, {{0, 0, 6}}}}, {}});
  EXPECT_TRUE(transfer.isByteAligned());
  transfer.targets.push_back({{{2, 3}, {{{0, 0, 2}}, {{3, 0, 3}}}}, {}});
  EXPECT_FALSE(transfer.isByteAligned());
}

void RandomTransfer::check() {
  transfer.sources = store(/*withData=*/true);
  transfer.witnesses = store(/*withData=*/true);
  transfer.targets = store(/*withData=*/false);
  run();
  EXPECT_TRUE(transfer.difference.ranks.empty());
  for (const SliceCopies &target : transfer.targets)
    for (const StoredSlice &copy : target.copies) {
      std::vector<int32_t> expected = getElements(target.slice, transfer.shape);
      std::vector<int32_t> actual(expected.size());
      cantFail(copy.tensor->read(*reader, 0, asBytes(actual)));
      ASSERT_EQ(actual, expected) << target.slice.str();
    }

  const SliceCopies &source = transfer.sources.front();
  const SliceCopies &victim = source.copies.size() > 1 ? source : transfer.witnesses.front();
  std::vector<int32_t> elements = getElements(victim.slice, transfer.shape);
  *max_element(elements) += 7;
  replace(elements, 0, 99); // Padding may hold anything.
  cantFail(victim.copies.back().tensor->write(*writer, 0, asBytes(elements)));
  run();
  EXPECT_EQ(transfer.difference.ranks, std::set<int64_t>{victim.copies.back().rank});
  EXPECT_EQ(transfer.difference.largest, 7.0);
}

TEST(Transfer, DeliversEverySliceAndFindsOneWrongElement) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    RandomTransfer(seed).check();
  }
}

} // namespace
