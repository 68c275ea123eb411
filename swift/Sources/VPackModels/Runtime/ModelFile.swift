import CoreML
import Foundation

/// A Core ML model among a release's files.
///
/// One that the app bundles compiled is loaded where it lies. Any other is checked, and then compiled or copied into
/// the app's caches, once. So Core ML never maps a file that a download may write into.
struct ModelFile {
    private let url: URL
    private let graph: Manifest.Graph
    private let isBundled: Bool
    /// The names of the copies of all the release's models.
    private let currentNames: Set<String>
    /// The folder of those copies. A downloaded release has another than the bundled one of its name.
    private let release: String

    init(_ graph: Manifest.Graph, of manifest: Manifest, in folder: URL) {
        self.graph = graph
        url = folder.appendingPathComponent(graph.model)
        isBundled = BundledReleases.contains(folder)
        currentNames = Set(manifest.graphs.values.map(\.keptName))
        release = (isBundled ? "Bundled/" : "Opened/") + manifest.name
    }

    var name: String { graph.model }

    func load(_ configuration: MLModelConfiguration) throws -> MLModel {
        let files = FileManager.default
        guard files.fileExists(atPath: url.path) else { throw VPackError.unreadableFile(url, "it is missing") }
        if graph.isCompiled, isBundled { return try MLModel(contentsOf: url, configuration: configuration) }

        // On a Mac, programs outside a sandbox share one folder of caches.
        let folder = try files.url(for: .cachesDirectory, in: .userDomainMask, appropriateFor: nil, create: true)
            .appendingPathComponent(Bundle.main.bundleIdentifier ?? ProcessInfo.processInfo.processName)
            .appendingPathComponent("VPackModels").appendingPathComponent(release)
        let kept = folder.appendingPathComponent(graph.keptName)
        func loadOrRemove() throws -> MLModel {
            do {
                return try MLModel(contentsOf: kept, configuration: configuration)
            } catch {
                // It is damaged, from another version of the system, or made from a file that may yet be repaired.
                try? files.removeItem(at: kept)
                throw error
            }
        }
        if files.fileExists(atPath: kept.path), let model = try? loadOrRemove() { return model }
        try makeCopy(at: kept, in: folder)
        return try loadOrRemove()
    }

    private func makeCopy(at kept: URL, in folder: URL) throws {
        // Damaged weights would load, and their copy would outlast a repair.
        for (name, checksum) in graph.checksums {
            _ = try MappedFile(url.appendingPathComponent(name), checksum: checksum, mayChange: !isBundled)
        }
        let files = FileManager.default
        try files.createDirectory(at: folder, withIntermediateDirectories: true)
        for name in try files.contentsOfDirectory(atPath: folder.path) where !currentNames.contains(name) {
            try? files.removeItem(at: folder.appendingPathComponent(name))  // left by an earlier version of the app
        }
        let made = try graph.isCompiled ? files.temporaryCopy(of: url) : MLModel.compileModel(at: url)
        do {
            try files.moveItem(at: made, to: kept)
        } catch {
            try? files.removeItem(at: made)
            if !files.fileExists(atPath: kept.path) { throw error }  // or else another thread was quicker
        }
    }
}

extension Manifest.Graph {
    /// The name of the model's compiled copy.
    fileprivate var keptName: String { isCompiled ? "\(sha256.prefix(16))-\(model)" : sha256 + ".mlmodelc" }
}
