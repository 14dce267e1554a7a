# By folder, those that take longest first.
kernels = {
  'stream': ['stream'],
  'optimizers': ['descent', 'ftrl'],
  'events': ['events'],
  'solver': [
    'class_sweep',
    'coordinates',
    'dual',
    'gram',
    'histogram',
    'levels',
    'moments',
    'products',
    'sampling',
    'schur',
    'svrg',
    'sweep',
    'table_gram',
    'table_rows',
    'table_sweep',
    'working_set',
  ],
  'common': ['arrays', 'evaluate', 'order', 'scan'],
  '': ['cpu'],
}
# These have no loops, and so no variants.
plain = ['arrays', 'cpu']

checked = get_option('checked')

variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = {'avx2': ['-mavx2', '-mfma']}
  # The variants share their source, so a checked build needs only one.
  variants = checked ? avx2 : variants + avx2
endif

cc = meson.get_compiler('c')
if cc.get_id() == 'msvc'
  error('The kernels need GCC or Clang. On Windows, set CC=clang-cl.')
endif
libm = cc.find_library('m', required: false)

# Never -ffast-math: it breaks the finiteness checks and flushes denormals process-wide.
c_args = ['-DCYTHON_INLINE=inline __attribute__((always_inline))']
# clang-cl takes GCC's options only behind a prefix.
prefix = cc.get_id() == 'clang-cl' ? '/clang:' : ''
foreach flag : ['-ffp-contract=fast', '-fno-math-errno', '-fno-trapping-math']
  c_args += prefix + flag
endforeach
c_args += cc.get_supported_arguments('-Wno-psabi')
link_args = []
if checked
  c_args += ['-fsanitize=address', '-g1']
  link_args += '-fsanitize=address'
endif

# The script is not executable, so Meson runs it with its own Python, which has Cython.
translate = find_program(
  meson.project_source_root() / 'tools/translate.py',
  native: true,
)

foreach folder, names : kernels
  package = folder == '' ? 'isgd/_kernels' : 'isgd/_kernels' / folder
  py.install_sources(folder / '__init__.py', subdir: package)
  sources = []
  targets = []
  foreach name : names
    sources += folder / name + '.pyx'
    targets += name + (checked ? '_checked.c' : '.c')
  endforeach
  translated = custom_target(
    input: sources,
    output: targets,
    depfile: targets[0] + '.dep',
    command: [translate, '--sources', '@INPUT@', '--targets', '@OUTPUT@']
    + ['--depfile', '@DEPFILE@']
    + (checked ? ['--checked'] : []),
  )
  foreach position : range(names.length())
    name = names[position]
    if name != 'arrays'  # which only other kernels call
      py.install_sources(folder / name + '.pyi', subdir: package)
    endif
    # Its variants differ in their flags and their entry point's name.
    foreach variant, flags : name in plain ? {'': []} : variants
      module = variant == '' ? name : name + '_' + variant
      py.extension_module(
        module,
        translated[position],
        c_args: c_args + flags + ['-DPyInit_@0@=PyInit_@1@'.format(name, module)],
        dependencies: libm,
        install: true,
        limited_api: '3.11',
        link_args: link_args,
        subdir: package,
      )
    endforeach
  endforeach
endforeach
