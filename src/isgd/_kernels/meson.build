kernels = {
  'common': ['evaluate', 'order', 'scan'],
  'events': ['events'],
  'optimizers': ['descent', 'ftrl'],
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
  'stream': ['stream'],
}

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

cython = meson.get_compiler('cython').cmd_array() + [
  '-3',
  '--depfile',
  '-Xauto_pickle=False',
  '-Xautotestdict=False',
  '-Xbinding=False',
  '-Xboundscheck=' + checked.to_string('True', 'False'),
  '-Xcdivision=True',
  '-Xinitializedcheck=' + checked.to_string('True', 'False'),
  '-Xwraparound=False',
]

foreach folder, names : kernels + {'': ['cpu']}
  package = folder == '' ? 'isgd/_kernels' : 'isgd/_kernels' / folder
  py.install_sources(folder / '__init__.py', subdir: package)
  foreach name : names
    py.install_sources(folder / name + '.pyi', subdir: package)
    # Translated once. Its variants differ in their flags and their entry point's name.
    translated = custom_target(
      input: folder / name + '.pyx',
      output: name + '.c',
      depfile: name + '.c.dep',
      command: cython + ['@INPUT@', '-o', '@OUTPUT@'],
    )
    foreach variant, flags : name == 'cpu' ? {'': []} : variants
      module = variant == '' ? name : name + '_' + variant
      py.extension_module(
        module,
        translated,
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
