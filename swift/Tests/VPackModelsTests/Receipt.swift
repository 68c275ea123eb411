import Foundation

#if canImport(CryptoKit)
    import CryptoKit
#endif

/// What ran, where, and how close it came to Python.
struct Receipt: Encodable {
    struct Release: Encodable {
        let modelVersion: String
        let packages: [String: String]
        /// What vpack estimated that it takes, to set beside the footprint.
        var estimatedBytes: Int?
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
    let formatVersion = 2
    let passed: Bool
    let releases: [String: Release]
    let system = systemName()
    /// The memory that iOS limits: before any model was opened, and the most that it has been. Linux has no such figure.
    let footprintBeforeBytes: Int?
    let peakFootprintBytes = footprint()?.peak
    #if os(Linux)
        let runtime = "portable"
        let note = "vpack's portable runtime, not Core ML. It ran in another process, so no footprint was measured."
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

/// Gives this process's `phys_footprint`. Unlike its resident size, that leaves out mapped files.
func footprint() -> (now: Int, peak: Int)? {
    #if canImport(Darwin)
        var info = task_vm_info_data_t()
        var words = mach_msg_type_number_t(MemoryLayout.size(ofValue: info) / MemoryLayout<integer_t>.size)
        let status = withUnsafeMutableBytes(of: &info) { bytes in
            bytes.withMemoryRebound(to: integer_t.self) {
                // Not `mach_task_self_`, which Swift 6 refuses with the SDKs before Xcode 16.3.
                task_info(task_self_trap(), task_flavor_t(TASK_VM_INFO), $0.baseAddress, &words)
            }
        }
        return status == KERN_SUCCESS ? (Int(info.phys_footprint), Int(info.ledger_phys_footprint_peak)) : nil
    #else
        return nil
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
