import Foundation

/// A table that `vpack swift` wrote: a short JSON header, and arrays that are read where they lie in the file.
///
/// The mapping is read-only, so any thread may read it, and the system can drop its pages at no cost.
final class MappedFile: @unchecked Sendable {
    private static let signature = Array("vpackT01".utf8)
    /// The signature, two checksums of all that follows them, and the header's length.
    private static let startLength = 32
    fileprivate static let key = CodingUserInfoKey(rawValue: "file")

    private let url: URL
    private let bytes: UnsafeRawBufferPointer

    /// Refuses a file that has another `checksum`, as one of another version of the model does.
    ///
    /// A file that `mayChange` is mapped through a copy with no name: a mapped file that is cut short ends the process.
    /// Apple's file system makes that copy without writing any data.
    init(_ url: URL, checksum expected: String?, mayChange: Bool) throws(VPackError) {
        let files = FileManager.default
        guard files.fileExists(atPath: url.path) else { throw .unreadableFile(url, "it is missing") }
        let file: FileHandle
        do {
            let mapped = try mayChange ? files.temporaryCopy(of: url) : url
            defer { if mayChange { try? files.removeItem(at: mapped) } }
            file = try FileHandle(forReadingFrom: mapped)
        } catch {
            throw .unreadableFile(url, "it cannot be opened (\(error.localizedDescription))")
        }
        defer { try? file.close() }
        guard let size = try? Int(clamping: file.seekToEnd()),
            let start = mmap(nil, size, PROT_READ, MAP_PRIVATE, file.fileDescriptor, 0), start != MAP_FAILED
        else { throw .unreadableFile(url, "it is empty, or cannot be mapped") }
        self.url = url
        bytes = UnsafeRawBufferPointer(start: start, count: size)
        if let expected, expected != checksum {
            throw .unreadableFile(url, "it is damaged, or belongs to another version of the model")
        }
    }

    deinit {
        munmap(UnsafeMutableRawPointer(mutating: bytes.baseAddress), bytes.count)
    }

    /// Decodes the header. Each `MappedArray` in it points into this file.
    func decode<Content: Decodable>(_: Content.Type) throws(VPackError) -> Content {
        guard bytes.count >= Self.startLength, bytes.starts(with: Self.signature) else {
            throw .unreadableFile(url, "it is not a table of this version of vpack")
        }
        let decoder = JSONDecoder.snakeCase()
        if let key = Self.key { decoder.userInfo[key] = self }
        guard isIntact,
            let content = try? decoder.decode(Content.self, from: Data(bytes[Self.startLength..<arraysStart]))
        else { throw .unreadableFile(url, "it is damaged") }
        return content
    }

    /// Gives `count` elements at an offset from the header's end, if they lie in the file.
    fileprivate func array<Element: BitwiseCopyable>(at offset: Int, count: Int) -> UnsafeBufferPointer<Element>? {
        let room = bytes.count - arraysStart
        guard (0...room).contains(offset), (arraysStart + offset) % 8 == 0,
            (0...(room - offset) / MemoryLayout<Element>.stride).contains(count)
        else { return nil }
        let start = bytes.baseAddress?.advanced(by: arraysStart + offset).assumingMemoryBound(to: Element.self)
        return UnsafeBufferPointer(start: start, count: count)
    }

    private var arraysStart: Int { Self.startLength + Int(min(word(3), UInt64(bytes.count - Self.startLength))) }

    private var isIntact: Bool { bytes.count % 8 == 0 && sums(fromWord: 3) == (word(1), word(2)) }

    /// Of the whole file, as model.json has it.
    private var checksum: String {
        let (sum, sumOfSums) = sums(fromWord: 0)
        return [sum, sumOfSums, UInt64(bytes.count)].map { String($0, radix: 16) }.joined(separator: "-")
    }

    /// Fletcher's checksum over 64-bit words, which takes well under a millisecond for each megabyte.
    private func sums(fromWord first: Int) -> (UInt64, UInt64) {
        var (sum, sumOfSums): (UInt64, UInt64) = (0, 0)
        for index in first..<bytes.count / 8 {
            sum &+= word(index)
            sumOfSums &+= sum
        }
        guard bytes.count % 8 > 0 else { return (sum, sumOfSums) }
        sum &+= bytes.suffix(bytes.count % 8).reversed().reduce(0) { $0 << 8 | UInt64($1) }
        return (sum, sumOfSums &+ sum)
    }

    private func word(_ index: Int) -> UInt64 { bytes.load(fromByteOffset: 8 * index, as: UInt64.self) }
}

extension FileManager {
    func temporaryCopy(of url: URL) throws -> URL {
        let copy = temporaryDirectory.appendingPathComponent(UUID().uuidString)
        do {
            try copyItem(at: url.resolvingSymlinksInPath(), to: copy)
        } catch {
            try? removeItem(at: copy)
            throw error
        }
        return copy
    }
}

/// An array in a `MappedFile`. Reading outside it gives zero, so that no content of a file can cause a trap.
struct MappedArray<Element: BitwiseCopyable & AdditiveArithmetic>: Decodable, @unchecked Sendable {
    private let file: MappedFile
    private let elements: UnsafeBufferPointer<Element>

    init(from decoder: any Decoder) throws {
        var place = try decoder.unkeyedContainer()
        guard let file = MappedFile.key.flatMap({ decoder.userInfo[$0] }) as? MappedFile,
            let elements: UnsafeBufferPointer<Element> = try file.array(
                at: place.decode(Int.self), count: place.decode(Int.self))
        else { throw DecodingError.dataCorruptedError(in: place, debugDescription: "an array lies outside the file") }
        self.file = file
        self.elements = elements
    }

    var count: Int { elements.count }

    subscript(index: Int) -> Element { index >= 0 && index < count ? elements[index] : .zero }

    /// Valid for as long as this array is.
    subscript(range: Range<Int>) -> UnsafeBufferPointer<Element> {
        UnsafeBufferPointer(rebasing: elements[range.clamped(to: 0..<count)])
    }
}

extension MappedArray<Int32> {
    func number(_ index: Int) -> Int { Int(self[index]) }

    /// For an array of starts, from the one at `index` to the next.
    func span(_ index: Int) -> Range<Int> { number(index)..<max(number(index), number(index + 1)) }

    /// Finds a value in a sorted part.
    func index(of value: Int, in range: Range<Int>) -> Int? {
        let index = range.partitionPoint { number($0) >= value }
        return index < range.upperBound && number(index) == value ? index : nil
    }
}

/// A list of byte strings.
struct MappedStrings: Decodable {
    private let starts: MappedArray<Int32>
    private let bytes: MappedArray<UInt8>

    var count: Int { max(starts.count - 1, 0) }

    /// Empty outside the list.
    subscript(index: Int) -> UnsafeBufferPointer<UInt8> {
        bytes[index >= 0 && index < count ? starts.span(index) : 0..<0]
    }
}
