import CoreML
import Foundation
import Synchronization

/// A model among the package's resources. One that is not compiled is compiled on the device, once, and kept.
struct ModelFile {
    /// The copies that this process made. If one of them does not load, compiling again would not help.
    private static let fresh = Mutex(Set<String>())

    private let url: URL
    private let isCompiled: Bool
    private let checksums: [String: String]
    /// The name of the compiled copy, and those of all the release's models.
    private let keptName: String
    private let currentNames: Set<String>
    /// The folder of those copies. A downloaded release has another than the bundled one of its name.
    private let release: String

    init(_ graph: Manifest.Graph, of manifest: Manifest, in folder: URL) {
        url = folder.appendingPathComponent(graph.model)
        isCompiled = graph.isCompiled
        checksums = graph.checksums
        keptName = graph.sha256 + ".mlmodelc"
        currentNames = Set(manifest.graphs.values.map { $0.sha256 + ".mlmodelc" })
        release = (BundledReleases.contains(folder) ? "Bundled/" : "Opened/") + manifest.name
    }

    func load(_ configuration: MLModelConfiguration) throws -> MLModel {
        let files = FileManager.default
        guard files.fileExists(atPath: url.path) else { throw VPackError.unreadableFile(url, "it is missing") }
        if isCompiled { return try MLModel(contentsOf: url, configuration: configuration) }

        // On a Mac, programs outside a sandbox share one folder of caches.
        let folder = try files.url(for: .cachesDirectory, in: .userDomainMask, appropriateFor: nil, create: true)
            .appendingPathComponent(Bundle.main.bundleIdentifier ?? ProcessInfo.processInfo.processName)
            .appendingPathComponent("VPackModels").appendingPathComponent(release)
        let kept = folder.appendingPathComponent(keptName)
        if files.fileExists(atPath: kept.path) {
            do {
                return try MLModel(contentsOf: kept, configuration: configuration)
            } catch  where !Self.fresh.withLock({ $0.contains(kept.path) }) {
                try? files.removeItem(at: kept)  // damaged, or compiled by another version of the system
            }
        }
        try compile(to: kept, in: folder)
        Self.fresh.withLock { _ = $0.insert(kept.path) }
        return try MLModel(contentsOf: kept, configuration: configuration)
    }

    private func compile(to kept: URL, in folder: URL) throws {
        // Damaged weights would compile, and their copy would outlast a repair.
        for (name, checksum) in checksums {
            let file = url.appendingPathComponent(name)
            guard try MappedFile(file).checksum == checksum else {
                throw VPackError.unreadableFile(file, "it is damaged")
            }
        }
        let files = FileManager.default
        try files.createDirectory(at: folder, withIntermediateDirectories: true)
        for name in try files.contentsOfDirectory(atPath: folder.path) where !currentNames.contains(name) {
            try? files.removeItem(at: folder.appendingPathComponent(name))  // left by an earlier version of the app
        }
        let compiled = try MLModel.compileModel(at: url)
        do {
            try files.moveItem(at: compiled, to: kept)
        } catch {
            try? files.removeItem(at: compiled)
            if !files.fileExists(atPath: kept.path) { throw error }  // or else another thread was quicker
        }
    }
}
