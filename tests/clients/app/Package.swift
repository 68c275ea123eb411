// swift-tools-version: 6.0
import PackageDescription

// An app's side: it depends on a package that `vpack swift` wrote. The tests add the manual's code as two targets.
let models = Target.Dependency.product(name: "VPackModels", package: "Models")
let package = Package(
    name: "App",
    platforms: [.macOS(.v15)],
    dependencies: [.package(path: "../Models")],
    targets: [
        .executableTarget(name: "Driver", dependencies: [models]),
        .executableTarget(name: "Manual", dependencies: [models]),
        .target(name: "Keyboard", dependencies: [models, "UIKit"]),
        .target(name: "UIKit", dependencies: [models]),
    ]
)
