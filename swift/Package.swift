// swift-tools-version: 6.0
import PackageDescription

// Linux has no Core ML. A stand-in of that name hands each prediction to vpack, so the same source runs there.
#if os(Linux)
    let standIn: [Target] = [.target(name: "CoreML", path: "Linux/CoreML")]
#else
    let standIn: [Target] = []
#endif

let package = Package(
    name: "VPackModels",
    platforms: [.iOS(.v18), .macOS(.v15)],
    products: [.library(name: "VPackModels", targets: ["VPackModels"])],
    targets: standIn + [
        // `.process` would flatten a model's folder under `swift build`.
        .target(
            name: "VPackModels", dependencies: standIn.map { .target(name: $0.name) }, resources: [.copy("Releases")]),
        .testTarget(name: "VPackModelsTests", dependencies: ["VPackModels"], resources: [.copy("Fixtures")]),
    ]
)
