import CoreML
import Foundation

/// One function of a model. Core ML loads it once: ahead, or when it is first called.
final class ModelFunction {
    private let signature: Signature
    private let file: ModelFile
    /// What calls and caches will take, and so must be free besides what loading takes.
    private let workingBytes: Int
    private let monitor: Monitor
    private var model: MLModel?

    init(_ signature: Signature, in file: ModelFile, workingBytes: Int, monitor: Monitor) {
        self.signature = signature
        self.file = file
        self.workingBytes = workingBytes
        self.monitor = monitor
    }

    /// The largest size that an axis takes.
    func limit(_ axis: String) -> Int { signature.axes[axis] ?? 1 }

    /// Runs one call.
    ///
    /// - Parameters:
    ///   - sizes: The sizes of the flexible axes, except the prefix's.
    ///   - integers: The inputs by role, row after row.
    ///   - prefix: The cached context, which is passed as a view.
    ///   - own: The caches of the rows themselves, likewise.
    /// - Returns: The outputs, which have the shapes that the manifest gives for them.
    func call(sizes: [String: Int], _ integers: [String: [Int]], prefix: PrefixCache? = nil, own: KeyValues? = nil)
        throws -> Outputs
    {
        // A search makes many calls in a row, and nothing else would free Core ML's temporary objects between them.
        try autoreleasepool { try predict(sizes: sizes, integers, prefix: prefix, own: own) }
    }

    private func predict(sizes: [String: Int], _ integers: [String: [Int]], prefix: PrefixCache?, own: KeyValues?)
        throws -> Outputs
    {
        var (sizes, integers) = (sizes, integers)
        if let prefix {
            sizes["P"] = max(prefix.ids.count, 1)  // no axis may be empty
            integers["prefix_length"] = [prefix.ids.count]
        }
        guard sizes.allSatisfy({ $1 <= limit($0) }) else { throw VPackError.mismatch("a call of the sizes \(sizes)") }

        var inputs: [String: Any] = [:]
        for tensor in signature.inputs {
            let shape = tensor.shape(sizes)
            let array =
                switch tensor.role {
                case "prefix_key": try prefix?.keyValues().view(of: .keys, shape: shape)
                case "prefix_value": try prefix?.keyValues().view(of: .values, shape: shape)
                case "key_cache": try own?.view(of: .keys, shape: shape)
                case "value_cache": try own?.view(of: .values, shape: shape)
                default: try integers[tensor.role].flatMap { try MLMultiArray.holding($0, shape: shape) }
                }
            guard let array else { throw VPackError.mismatch("the input \(tensor.name)") }
            inputs[tensor.name] = MLFeatureValue(multiArray: array)
        }
        try monitor.checkCancellation()
        let (model, provider) = try (load(), MLDictionaryFeatureProvider(dictionary: inputs))
        let features = try monitor.inCoreML { try model.prediction(from: provider) }
        monitor.statistics.withLock { [tokens = integers["input_ids"]?.count ?? 0] in
            $0.calls += 1
            $0.tokensComputed += tokens
        }
        var outputs = Outputs()
        for tensor in signature.outputs {
            let array = features.featureValue(for: tensor.name)?.multiArrayValue
            guard let output = array.flatMap({ Output($0, shape: tensor.shape(sizes)) }) else {
                throw VPackError.mismatch("the output \(tensor.name)")
            }
            outputs.byRole[tensor.role] = output
        }
        return outputs
    }

    @discardableResult
    func load() throws -> MLModel {
        if let model { return model }
        let needed = (signature.loadBytes ?? 0) + workingBytes
        if let available = availableMemory(), available < needed {
            throw VPackError.notEnoughMemory(needed: needed, available: available)
        }
        let configuration = MLModelConfiguration()
        configuration.computeUnits = .cpuOnly  // compressed weights have crashed on the GPU and the Neural Engine
        configuration.functionName = signature.name
        do {
            let loaded = try monitor.inCoreML { try autoreleasepool { try file.load(configuration) } }
            monitor.statistics.withLock { $0.loads += 1 }
            model = loaded
            return loaded
        } catch {
            throw VPackError(error, while: "loading the function \(signature.name ?? "main") of \(file.name)")
        }
    }
}

extension VPackError {
    static func mismatch(_ what: String) -> VPackError {
        .coreML("\(what) does not fit model.json; write the package again with `vpack swift`")
    }
}

extension MLMultiArray {
    /// Nil unless the values fill the shape.
    fileprivate static func holding(_ values: [Int], shape: [Int]) throws -> MLMultiArray? {
        guard let width = shape.last, shape.count <= 2, width > 0, shape.elementCount == values.count else {
            return nil
        }
        let array = try MLMultiArray(shape: shape.map { NSNumber(value: $0) }, dataType: .int32)
        array.withUnsafeMutableBufferPointer(ofType: Int32.self) { buffer, strides in
            let (rowStride, step) = (shape.count == 2 ? strides[0] : 0, strides[shape.count - 1])
            for (index, value) in values.enumerated() {
                buffer[index / width * rowStride + index % width * step] = Int32(clamping: value)
            }
        }
        return array
    }
}
