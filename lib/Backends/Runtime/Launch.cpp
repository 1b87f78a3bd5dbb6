#include "Backends/Runtime/Launch.h"

#include "Diagnostics/Finding.h"
#include "Support/Wording.h"
#include "shardopt/Dialect/Shard.h"

using namespace mlir;
using namespace shardopt;

FailureOr<Launcher> Launcher::compile(func::FuncOp function, unsigned optLevel) {
  FailureOr<Signature> signature = Signature::read(function);
  if (failed(signature))
    return failure();
  std::unique_ptr<Executable> executable = Executable::compile(function, optLevel);
  if (!executable)
    return failure();
  return Launcher(function, std::move(*signature), std::move(executable));
}

/// The members of a pending reduction take turns to hold an element, so that each one matters.
static HostTensor takePart(const HostTensor &input, const Port &port, int64_t device) {
  const Layout &layout = port.layout;
  if (layout.isWhole())
    return input;
  HostTensor part = HostTensor::allocate(input.scalar, layout.getLocalShape(input.shape));
  // Padding may hold anything. All ones is a NaN, or a bad index, that shows if it is ever used.
  if (input.scalar.kind != Scalar::Bool)
    std::fill_n(part.data, part.getNumBytes(), '\xFF');
  copyBoxes(BoxCopy::GlobalToLocal, input, part, layout, input.shape, device);
  if (!layout.isPartial())
    return part;
  int64_t members = countDevices(layout.getPartialAxes());
  int64_t self = indexInGroup(layout.getPartialAxes(), device);
  for (int64_t index = 0, count = part.getNumElements(); index < count; ++index)
    if (index % members != self)
      std::copy_n(port.identity.data, part.scalar.bytes, part.getElement(index));
  return part;
}

DeviceReport Launcher::runDevice(int64_t id, Transport &transport,
                                 ArrayRef<HostTensor> inputs) const {
  std::vector<HostTensor> parts;
  for (auto [port, input] : llvm::zip_equal(signature.arguments, inputs)) {
    if (!port.layout.divides(input.shape))
      return {DeviceFailure{-1, "the layout of '" + port.name + "' does not divide its shape " +
                                    formatShape(input.shape)},
              {}};
    parts.push_back(takePart(input, port, id));
  }
  Device device(id, transport);
  std::optional<DeviceFailure> failure = executable->run(device, parts);
  return {std::move(failure), std::move(device.outputs), device.sentBytes};
}

FailureOr<DeviceReports> Launcher::runOnThreads(ArrayRef<HostTensor> inputs) const {
  int64_t numDevices = signature.mesh.getNumDevices();
  if (numDevices > kMaxThreads)
    return Finding::error("cannot-run", function->getLoc(),
                          "the mesh has " + Twine(numDevices) + " devices, and at most " +
                              Twine(kMaxThreads) + " run as threads")
        .withFix("use a smaller mesh, or --mpi")
        .emit();
  DeviceReports reports(numDevices);
  runThreads(numDevices, [&](int64_t device, Transport &transport) {
    reports[device] = runDevice(device, transport, inputs);
    return !reports[device].failure;
  });
  if (failed(reportFailures(reports)))
    return failure();
  return reports;
}

LogicalResult Launcher::reportFailures(const DeviceReports &reports) const {
  llvm::MapVector<int64_t, SmallVector<int64_t>> bySite;
  for (auto [device, report] : llvm::enumerate(reports))
    if (report.failure && !report.failure->reason.empty())
      bySite[report.failure->site].push_back(device);
  bool isLowered = function->hasAttr(names::kPerDevice);
  for (auto &[site, devices] : bySite) {
    const DeviceFailure &first = *reports[devices.front()].failure;
    Finding finding = Finding::error(
        "device-failed", executable->getLocation(site),
        (isLowered ? "device " + std::to_string(devices.front()) : "the unsplit program") +
            " stopped: " + first.reason);
    if (devices.size() > 1)
      finding.note((devices.size() == 2 ? "device " : "devices ") +
                   joinNumbers(ArrayRef(devices).drop_front()) + " stopped here too");
    (void)finding.emit();
  }
  return success(bySite.empty());
}

SmallVector<int64_t> shardopt::findReplicas(const Mesh &mesh, const Port &port) {
  Cuts axes = subtractAxes(subtractAxes(mesh.getCuts(), port.layout.getAxes()), port.stageAxis);
  SmallVector<int64_t> replicas;
  for (int64_t index : llvm::seq(countDevices(axes)))
    replicas.push_back(deviceInGroup(axes, port.stageCoordinate * port.stageAxis.stride, index));
  return replicas;
}

std::optional<HostTensor> shardopt::assemble(const Port &port, int64_t replica,
                                             function_ref<const HostTensor *(int64_t)> getPart) {
  const Layout &layout = port.layout;
  const HostTensor *first = getPart(replica);
  if (!first)
    return std::nullopt;
  HostTensor::Shape shape = port.shape;
  for (auto [dim, size] : llvm::enumerate(shape))
    if (size == kDynamicSize)
      size = first->shape[dim] * layout[dim].getCount();
  if (!layout.divides(shape))
    return std::nullopt;
  HostTensor whole = HostTensor::allocate(port.scalar, shape);
  Cuts splitAxes = layout.withoutPartial().getAxes();
  for (int64_t piece : llvm::seq(countDevices(splitAxes))) {
    int64_t device = deviceInGroup(splitAxes, replica, piece);
    HostTensor total;
    for (int64_t member : llvm::seq(countDevices(layout.getPartialAxes()))) {
      const HostTensor *part = getPart(deviceInGroup(layout.getPartialAxes(), device, member));
      if (!part || part->shape != layout.getLocalShape(shape))
        return std::nullopt;
      if (member == 0)
        total = layout.isPartial() ? part->clone() : *part;
      else
        combineInto(total, *part, layout.getCombiner());
    }
    copyBoxes(BoxCopy::LocalToGlobal, total, whole, layout, shape, device);
  }
  return whole;
}
