import Foundation

/// Finds the package's resources. `Bundle.module` would trap where they are missing, and a keyboard must not.
enum BundledReleases {
    private static let root: URL? = {
        let own = Bundle(for: LanguageModel.self)
        // An app or an extension; a framework; a command; and the tests of `swift test`.
        let places = [
            Bundle.main.resourceURL, own.resourceURL, Bundle.main.bundleURL, own.bundleURL.deletingLastPathComponent(),
        ]
        let layouts = ["bundle/Releases", "bundle/Contents/Resources/Releases", "resources/Releases"]
        return places.compactMap { $0 }
            .flatMap { place in layouts.map { place.appendingPathComponent("VPackModels_VPackModels.\($0)") } }
            .first { FileManager.default.fileExists(atPath: $0.path) }
    }()

    static var names: [String] {
        let found = root.flatMap { try? FileManager.default.contentsOfDirectory(atPath: $0.path) }
        return (found ?? []).filter { !$0.hasPrefix(".") }.sorted()
    }

    static func contains(_ folder: URL) -> Bool { folder.deletingLastPathComponent().path == root?.path }

    static func folder(of name: String) throws(VPackError) -> URL {
        guard let root else {
            throw .modelNotFound("the resources of VPackModels are missing; add the package to this target")
        }
        guard let found = names.first(where: { $0 == name }) else {
            throw .modelNotFound("there is no model \"\(name)\"; choose from \(names.joined(separator: ", "))")
        }
        return root.appendingPathComponent(found)
    }
}
