import VPackModels
import XCTest

final class ReplayTests: XCTestCase {
    /// Prints the receipt as one line of JSON, whether it passes or not.
    func testEachReleaseGivesWhatPythonGave() throws {
        let fixtures = try Fixtures.all()
        let before = footprint()?.now
        var releases: [String: Receipt.Release] = [:]
        for (name, own) in fixtures.sorted(by: { $0.key < $1.key }) {
            var result = Receipt.Release(modelVersion: "", packages: own.packages)
            do {
                var replay = try Replay(name, own)
                try replay.run()
                result = replay.result
            } catch {
                result.failures.append("\(error)")
            }
            releases[name] = result
        }
        var failures = releases.flatMap { name, result in result.failures.map { "\(name): \($0)" } }
        if fixtures.isEmpty || fixtures.keys.sorted() != LanguageModel.bundledNames {
            failures.append("the models are \(LanguageModel.bundledNames), but the fixtures \(fixtures.keys.sorted())")
        }
        for failure in failures { XCTFail(failure) }
        print(try Receipt(passed: failures.isEmpty, releases: releases, footprintBeforeBytes: before).json())
    }
}
