import Foundation

struct StandInError: LocalizedError {
    let errorDescription: String?

    init(_ message: String) {
        errorDescription = message
    }
}

/// The `vpack` on PATH, which runs saved packages with its portable runtime. It ends when this process does.
///
/// A message is the length of its JSON as eight bytes, that JSON, and then the bytes of each array that it lists.
final class Predictor {
    private struct Tensor: Codable {
        let name: String
        let dtype: String
        let shape: [Int]
    }

    private struct Message: Codable {
        var package: String?
        var name: String?
        var function: Int?
        var tensors: [Tensor] = []
        var error: String?
    }

    private static let lock = NSLock()
    nonisolated(unsafe) private static var running: Predictor?
    private let process = Process()
    private let (requests, replies) = (Pipe(), Pipe())

    /// Lends the one predictor, and starts it if it is not running.
    static func shared<Result>(_ work: (Predictor) throws -> Result) throws -> Result {
        try lock.withLock {
            let predictor = try running ?? Predictor()
            running = predictor
            return try work(predictor)
        }
    }

    private init() throws {
        signal(SIGPIPE, SIG_IGN)  // if vpack is missing or has died, writing must throw
        process.executableURL = URL(fileURLWithPath: "/usr/bin/env")
        process.arguments = ["vpack", "swift-predictor", "--protocol", "1"]
        process.standardInput = requests
        process.standardOutput = replies
        try process.run()
    }

    func load(_ package: URL, function name: String?) throws -> Int {
        try exchange(Message(package: package.path, name: name)).function ?? -1
    }

    func predict(_ function: Int, _ inputs: [(name: String, array: MLMultiArray)]) throws -> [String: MLMultiArray] {
        var payload = Data()
        for input in inputs { try input.array.forEachRow { payload.append(contentsOf: $0) } }
        let tensors = inputs.map { Tensor(name: $0, dtype: "\($1.dataType)", shape: $1.sizes) }
        var outputs: [String: MLMultiArray] = [:]
        for tensor in try exchange(Message(function: function, tensors: tensors), payload).tensors {
            let array = try MLMultiArray(shape: tensor.shape.map { NSNumber(value: $0) }, dataType: .float32)
            var bytes = try read(tensor.shape.reduce(array.dataType.size, *))[...]
            try array.forEachRow { row in
                bytes.copyBytes(to: row, count: row.count)
                bytes = bytes.dropFirst(row.count)
            }
            outputs[tensor.name] = array
        }
        return outputs
    }

    private func exchange(_ request: Message, _ payload: Data = Data()) throws -> Message {
        let json = try JSONEncoder().encode(request)
        let length = withUnsafeBytes(of: UInt64(json.count)) { Data($0) }
        try? requests.fileHandleForWriting.write(contentsOf: length + json + payload)  // reading then says why
        let replyLength = try read(8).withUnsafeBytes { $0.loadUnaligned(as: Int.self) }
        let reply = try JSONDecoder().decode(Message.self, from: read(replyLength))
        if let error = reply.error { throw StandInError(error) }
        return reply
    }

    private func read(_ count: Int) throws -> Data {
        guard count > 0, let data = try replies.fileHandleForReading.read(upToCount: count), data.count == count else {
            throw StandInError("on Linux, predictions need the `vpack` command, which did not answer; put it on PATH")
        }
        return data
    }
}
