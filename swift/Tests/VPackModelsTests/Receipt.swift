import Foundation

#if canImport(CryptoKit)
    import CryptoKit
#endif

/// What ran, where, and how close it came to Python.
struct Receipt: Encodable {
    struct Release: Encodable {
        let modelVersion: String
        let packages: [String: String]
        /// How many of each kind ran.
        var checks: [String: Int] = [:]
        var failures: [String] = []
        var largestError = 0.0
        /// The largest error as a share of its own tolerance. Over 1 fails.
        var toleranceUsed = 0.0
        /// Of a request. Those that loaded a function are listed apart.
        var milliseconds: [String: [String: Double]] = [:]
    }

    let format = "vpack_swift_receipt"
    let formatVersion = 1
    let passed: Bool
    let releases: [String: Release]
    let system = systemName()
    let peakResidentBytes = peakMemory()
    #if os(Linux)
        let runtime = "portable"
        let note = "vpack's portable runtime, not Core ML. It ran in another process, whose memory is not counted."
    #else
        let runtime = "Core ML"
    #endif
    #if DEBUG
        let build = "debug"
    #else
        let build = "release"
    #endif

    func json() throws -> String {
        let encoder = JSONEncoder()
        encoder.keyEncodingStrategy = .convertToSnakeCase
        encoder.outputFormatting = [.sortedKeys, .withoutEscapingSlashes]
        return String(decoding: try encoder.encode(self), as: UTF8.self)
    }
}

private func systemName() -> String {
    var names = utsname()
    uname(&names)
    let machine = withUnsafeBytes(of: names.machine) { String(decoding: $0.prefix { $0 != 0 }, as: UTF8.self) }
    #if os(Linux)
        let platform = "Linux"
    #elseif os(macOS)
        let platform = "macOS"
    #elseif targetEnvironment(simulator)
        let platform = "Simulator"
    #else
        let platform = "iOS"
    #endif
    return "\(platform) on \(machine), \(ProcessInfo.processInfo.operatingSystemVersionString)"
}

private func peakMemory() -> Int {
    var usage = rusage()
    getrusage(0, &usage)  // RUSAGE_SELF, whose Swift type differs between systems
    #if os(Linux)
        return usage.ru_maxrss * 1024
    #else
        return usage.ru_maxrss
    #endif
}

func sha256(of file: URL) throws -> String {
    #if canImport(CryptoKit)
        // In parts, so that the peak memory is the models' own.
        let handle = try FileHandle(forReadingFrom: file)
        var hash = SHA256()
        while let part = try autoreleasepool(invoking: { try handle.read(upToCount: 1 << 16) }), !part.isEmpty {
            hash.update(data: part)
        }
        return hash.finalize().map { String(format: "%02x", $0) }.joined()
    #else
        let (process, output) = (Process(), Pipe())
        process.executableURL = URL(fileURLWithPath: "/usr/bin/env")
        process.arguments = ["sha256sum"]
        process.standardInput = try FileHandle(forReadingFrom: file)
        process.standardOutput = output
        try process.run()
        return String(decoding: try output.fileHandleForReading.readToEnd()?.prefix(64) ?? Data(), as: UTF8.self)
    #endif
}
