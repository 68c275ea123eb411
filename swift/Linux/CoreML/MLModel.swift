import Foundation

public enum MLComputeUnits: Int, Sendable {
    case cpuOnly, cpuAndGPU, all, cpuAndNeuralEngine
}

open class MLModelConfiguration: NSObject {
    open var computeUnits = MLComputeUnits.all
    open var functionName: String?
}

open class MLModel: NSObject {
    /// What the stand-in's compiled model holds.
    private static let packageName = "source.mlpackage"
    private let function: Int

    private init(function: Int) {
        self.function = function
    }

    public convenience init(contentsOf url: URL, configuration: MLModelConfiguration) throws {
        guard url.pathExtension == "mlmodelc" else { throw StandInError("\(url.path) is not compiled") }
        guard configuration.computeUnits == .cpuOnly else { throw StandInError("vpack's models are for the CPU only") }
        // Only Apple can run what Xcode compiled, so `vpack swift` keeps its package beside this module.
        let packages = URL(fileURLWithPath: #filePath).deletingLastPathComponent().deletingLastPathComponent()
            .appendingPathComponent("Packages/\(url.deletingLastPathComponent().lastPathComponent)")
        let name = url.deletingPathExtension().lastPathComponent + ".mlpackage"
        let source = ((try? FileManager.default.contentsOfDirectory(atPath: packages.path)) ?? [])
            .first { name == $0 || name.hasSuffix("-" + $0) }  // the library's copy has a hash in front
        let package = source.map(packages.appendingPathComponent) ?? url.appendingPathComponent(Self.packageName)
        let function: Int
        do {
            function = try Predictor.shared { try $0.load(package, function: configuration.functionName) }
        } catch {
            // As in Core ML, only the underlying error has the cause.
            let cause = NSError(
                domain: "vpack", code: 0, userInfo: [NSLocalizedDescriptionKey: error.localizedDescription])
            let info: [String: Any] = [
                NSLocalizedDescriptionKey: "the model did not load", NSUnderlyingErrorKey: cause,
            ]
            throw NSError(domain: "com.apple.CoreML", code: 0, userInfo: info)
        }
        self.init(function: function)
    }

    open func prediction(from input: any MLFeatureProvider) throws -> any MLFeatureProvider {
        let arrays = input.featureNames.sorted().compactMap { name in
            input.featureValue(for: name)?.multiArrayValue.map { (name, $0) }
        }
        let outputs = try Predictor.shared { try $0.predict(function, arrays) }
        return try MLDictionaryFeatureProvider(dictionary: outputs.mapValues { MLFeatureValue(multiArray: $0) })
    }

    /// Like Core ML's, the result is in a temporary folder, and the caller must move it to keep it.
    open class func compileModel(at modelURL: URL) throws -> URL {
        let files = FileManager.default
        let compiled = files.temporaryDirectory.appendingPathComponent(UUID().uuidString + ".mlmodelc")
        try files.createDirectory(at: compiled, withIntermediateDirectories: true)
        try files.copyItem(at: modelURL, to: compiled.appendingPathComponent(packageName))
        return compiled
    }
}

/// On Apple's systems, importing Core ML brings this from the Objective-C runtime.
public func autoreleasepool<Result>(invoking body: () throws -> Result) rethrows -> Result {
    try body()
}

/// On iOS this is in the module `os`. Here it gives the bytes in `VPACK_AVAILABLE_MEMORY`, or without it 0, for no limit.
// swift-format-ignore: AlwaysUseLowerCamelCase
public func os_proc_available_memory() -> Int {
    getenv("VPACK_AVAILABLE_MEMORY").flatMap { Int(String(cString: $0)) }.map { max($0, 1) } ?? 0
}
